//! Builds the SDK's clients. Streams of one account and region share one, with its credentials.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_firehose::config::{Builder, Credentials, StalledStreamProtectionConfig};
use aws_smithy_runtime_api::client::http::HttpConnector;
use parking_lot::Mutex;

use super::account::{AccountConfig, CredentialSource};
use super::http::HttpClient;
use super::interceptor::MarkAsOurs;
use super::signed::Signer;
use super::variables::{FIREHOSE_ENDPOINT, Variables};
use crate::config::Account;
use crate::firehose::InstanceId;
use crate::runtime::buffers::BufferPool;

/// Which Firehose to call.
#[derive(Clone, Copy)]
pub enum Service {
    /// As the usual AWS variables and files say.
    Aws,
    /// The same, but for `AWS_ENDPOINT_URL_FIREHOSE`, which names our own listener.
    AwsBehindOwnListener,
    /// With no credential chain, region chain or proxy.
    Emulator(SocketAddr),
}

/// One account's SDK clients, all built from one [`AccountConfig`].
pub struct AccountClients {
    pub firehose: aws_sdk_firehose::Client,
    /// `None` with the emulator.
    pub signer: Option<Signer>,
    pub credential_source: CredentialSource,
    pub built: Instant,
}

/// Locked while its clients are being built, which can take seconds.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<AccountClients>>>>;

/// What all calls to AWS share: connections, buffers, and each account's clients.
pub struct Clients {
    service: Service,
    instance: InstanceId,
    variables: Variables,
    http: Arc<HttpClient>,
    buffers: BufferPool,
    accounts: Mutex<HashMap<Account, Slot>>,
}

impl Clients {
    pub fn new(service: Service, instance: InstanceId) -> Arc<Self> {
        let mut variables = Variables::new(std::env::vars_os());
        match service {
            Service::Aws => {}
            Service::AwsBehindOwnListener => variables.remove(FIREHOSE_ENDPOINT),
            Service::Emulator(_) => variables = Variables::default(),
        }
        let http = HttpClient::new(variables.proxies());
        Arc::new(Self {
            service,
            instance,
            variables,
            http,
            buffers: BufferPool::default(),
            accounts: Mutex::default(),
        })
    }

    pub(super) fn buffers(&self) -> &BufferPool {
        &self.buffers
    }

    pub(super) fn connector(&self) -> impl HttpConnector {
        self.http.for_signed_requests()
    }

    /// The account's next clients fetch new credentials, and all later calls use new connections.
    pub(super) fn renew(&self, account: &Account) {
        self.accounts.lock().remove(account);
        self.http.retire_connections();
    }

    /// The account's newest clients, if they were built after `built_after`; else new ones. An error tells an operator
    /// what to correct.
    pub(super) async fn get(
        &self,
        account: &Account,
        built_after: Option<Instant>,
    ) -> Result<Arc<AccountClients>, String> {
        self.variables.check()?;
        let slot = self.accounts.lock().entry(account.clone()).or_default().clone();
        let mut newest = slot.lock().await;
        if let Some(clients) = &*newest
            && built_after.is_none_or(|moment| clients.built > moment)
        {
            return Ok(clients.clone());
        }
        // Boxed, as the loader's large state would otherwise be part of every call.
        let clients = Box::pin(self.build(account)).await;
        Ok(newest.insert(Arc::new(clients)).clone())
    }

    async fn build(&self, account: &Account) -> AccountClients {
        let (firehose, signer, credential_source) = match self.service {
            Service::Emulator(address) => (self.emulator_config(address), None, CredentialSource::default()),
            Service::Aws | Service::AwsBehindOwnListener => {
                let config = AccountConfig::load(account, &self.variables, &self.http).await;
                (Builder::from(&config.sdk), Some(Signer::new(config.sdk)), config.credential_source)
            }
        };
        // The sender retries, and the HTTP client times calls out; a second layer would multiply both.
        let firehose = firehose
            .interceptor(MarkAsOurs(self.instance.clone()))
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        let firehose = aws_sdk_firehose::Client::from_conf(firehose.build());
        AccountClients { firehose, signer, credential_source, built: Instant::now() }
    }

    fn emulator_config(&self, address: SocketAddr) -> Builder {
        Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .http_client(self.http.for_sdk(None))
            .endpoint_url(format!("http://{address}"))
            .region(Region::from_static("us-east-1"))
            .credentials_provider(Credentials::new("standpipe", "dev", None, None, "dev"))
    }
}
