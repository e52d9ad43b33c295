"""The workloads that compare.py runs."""

import os
from dataclasses import dataclass, field, replace

LOAD = ("events_per_cpu_s", "events_per_s", "ack_p50_us", "ack_p99_us", "peak_rss_mib", "billed_per_event_byte")
EXTRA_LOAD = (*LOAD, "mib_per_s", "refused_requests", "bench_cpu_percent")
PIPE = ("events_per_cpu_s", "events_per_s", "cpu_s", "pipe_cpu_s", "peak_rss_mib", "pipe_peak_rss_mib")
BACKLOG = ("accepted", "events_per_cpu_s", "cpu_s", "load_s", "delivery_s", "peak_rss_mib")
DRAIN = ("backlog_mib", "peak_rss_mib", "mib_per_s", "drained_share", "least_share", "most_share", "longest_wait_s")
ISOLATION = ("answer_p50_ms", "answer_p99_ms", "answer_worst_ms", "refused", "client_lag_p99_ms", "peak_rss_mib")
UPLINK = ("accepted", "uplink_share", "uplink_carried_per_useful_byte", "duplicates", "total_s")
POISON = ("accepted", "rest_delivered_s", "stuck", "calls", "billed_per_event_byte")
KILLS = ("accepted", "restarts", "retries", "duplicates")
COMMAND = ("accepted", "command_wall_s", "command_cpu_s", "command_peak_rss_mib")
LAMBDA = ("init_ms", "first_delivery_ms", "cold_cpu_ms", "put_p50_us", "hold_p50_us", "peak_rss_mib")
IDLE = ("start_up_ms", "idle_cpu_percent", "peak_rss_mib")
DISK = ("sync_p50_us", "sync_p99_us", "paced_sync_p50_us", "paced_sync_p99_us")

PEERS = ("fluent-bit", "vector")
FLOOR = "floor"
OTHERS = (*PEERS, FLOOR)


@dataclass(frozen=True)
class Workload:
    """Arguments for the benchmark, the figures to show, Standpipe's settings, and the daemons that sit it out."""

    args: str
    columns: tuple[str, ...]
    settings: dict[str, str] = field(default_factory=dict)
    skips: tuple[str, ...] = ()


def standard(flags: str, skips: tuple[str, ...] = ()) -> Workload:
    return Workload(f"load {flags}", LOAD, skips=skips)


def extra(flags: str, skips: tuple[str, ...] = ()) -> Workload:
    return Workload(f"load {flags}", EXTRA_LOAD, skips=skips)


def with_ack(ack: str, workload: Workload) -> Workload:
    return replace(workload, settings={"STANDPIPE_SPOOL__ACK": ack})


def backlog(events: int) -> Workload:
    args = f"load --backlog --per-request 100 --connections 16 --seconds 120 --events {events} --patience 40"
    return Workload(args, BACKLOG, {"STANDPIPE_SPOOL__MAX_SIZE": "8GiB"}, OTHERS)


def drain(flags: str) -> Workload:
    return Workload(f"drain --patience 30 {flags}", DRAIN, skips=OTHERS)


def isolation(clients: str) -> Workload:
    return Workload(f"isolation --patience 30 --clients {clients}", ISOLATION, skips=OTHERS)


def uplink(mbit: int, events: int) -> Workload:
    flags = f"--uplink-mbit {mbit} --first-event-bytes 1000000 --events {events} --per-request 100 --connections 1"
    return Workload(f"load {flags} --patience 30", UPLINK, skips=OTHERS)


def poison(kind: str) -> Workload:
    return Workload(f"load --poison {kind} --events 30000 --per-request 100 --connections 4", POISON, skips=OTHERS)


def stored_once(flags: str) -> Workload:
    return Workload(f"load --backlog --restart-every 0.2 --rate 20000 {flags}", KILLS, skips=OTHERS)


def many_cpus() -> str:
    """Every CPU but the benchmark's own; that one too where a single one would be left."""
    cpus = os.sched_getaffinity(0)
    return ",".join(map(str, sorted(cpus - {1} if len(cpus) > 2 else cpus)))


SINGLE = "--seconds 3"
BATCH = "--per-request 100 --connections 16 --seconds 3 --events 3000000"
WRITES = "--per-request 100 --connections 4 --seconds 3 --events 3000000"
CHUNKS = f"{BATCH} --via forward"
# Vector's launcher has no Forward source.
NO_FORWARD = ("vector", FLOOR)
STEADY = standard("--rate 2000 --connections 8 --seconds 5")
SEQUENTIAL = standard("--connections 1 --seconds 3")
FAR = "--rtt-ms 200 --per-request 100 --connections 16 --seconds 3"

STANDARD = {
    "single": standard(SINGLE),
    "batch": standard(BATCH),
    "lines": standard(f"{WRITES} --via lines", (FLOOR,)),
    "forward": standard(f"{WRITES} --via forward", NO_FORWARD),
    "large": standard("--event-bytes 20000 --connections 16 --seconds 3 --events 50000"),
    # Fluent Bit's launcher packs whatever the destination, which this one cannot take.
    "unpacked": standard(
        "--destination opensearch --per-request 100 --connections 16 --seconds 3 --events 500000", ("fluent-bit",)
    ),
    "steady": STEADY,
    "steady-written": with_ack("written", STEADY),
    "sequential": SEQUENTIAL,
    "sequential-written": with_ack("written", SEQUENTIAL),
    "outage": standard(
        "--outage 8 --per-request 100 --connections 16 --seconds 6 --events 1000000 --patience 40", (FLOOR,)
    ),
}

EXTRA = {
    "put-record": extra(f"{SINGLE} --body put-record", PEERS),
    "put-record-batch": extra(f"{BATCH} --body put-record-batch", PEERS),
    # Vector's launcher passes lines on unparsed, so it would not find these events.
    "array": extra(f"{BATCH} --body array", ("vector",)),
    "pretty": extra(f"{BATCH} --body pretty", ("vector",)),
    "gzip-in": extra(f"{BATCH} --gzip"),
    "gzip-out": Workload(
        "load --destination s3-uncompressed --per-request 100 --connections 16 --seconds 3 --events 1000000",
        EXTRA_LOAD,
        {"STANDPIPE_DELIVERY__COMPRESSION": "gzip"},
        OTHERS,
    ),
    "parquet": extra(f"{BATCH} --destination parquet", OTHERS),
    "batch-1kb": extra("--event-bytes 1000 --per-request 100 --connections 16 --seconds 3 --events 1000000"),
    "single-100kb": extra("--event-bytes 100000 --connections 16 --seconds 3 --events 10000"),
    "tcp-lines": extra(f"{WRITES} --via tcp-lines", OTHERS),
    "forward-message-acks": extra(f"{SINGLE} --via forward --acks", NO_FORWARD),
    "forward-forward": extra(f"{CHUNKS} --mode forward", NO_FORWARD),
    "forward-packed": extra(f"{CHUNKS} --mode packed", NO_FORWARD),
    "forward-compressed": extra(f"{CHUNKS} --mode compressed", NO_FORWARD),
    "forward-acks": extra(f"{CHUNKS} --mode forward --acks", NO_FORWARD),
    "forward-maps": extra(f"{CHUNKS} --mode forward --record map", NO_FORWARD),
    "fields": extra(f"{BATCH} --fields", OTHERS),
    "nested": extra(f"{BATCH} --content nested"),
    "escapes": extra(f"{BATCH} --content escapes"),
    "non-ascii": extra(f"{BATCH} --content non-ascii"),
    "tiny-single": extra(f"{SINGLE} --event-bytes 60"),
    "tiny-batch": extra(f"{BATCH} --event-bytes 60"),
    "huge": extra("--event-bytes 1000000 --connections 4 --seconds 3 --events 900"),
    "reconnect": extra(f"{SINGLE} --reconnect --events 100000"),
    "connections": extra(f"{SINGLE} --connections 1000"),
    "far": extra(f"{FAR} --events 300000", (FLOOR,)),
    "far-unpacked": extra(f"{FAR} --events 100000 --destination opensearch", ("fluent-bit", FLOOR)),
    "far-quota": extra(f"{FAR} --events 200000 --quota-mib 5", (FLOOR,)),
    "streams": extra(f"{SINGLE} --streams 16", OTHERS),
    "single-keys": extra(f"{SINGLE} --keys", OTHERS),
    "put-record-keys": extra(f"{SINGLE} --body put-record --keys", OTHERS),
    "single-written": with_ack("written", extra(SINGLE, OTHERS)),
    "batch-written": with_ack("written", extra(BATCH, OTHERS)),
    "single-delivered": with_ack("delivered", extra(SINGLE, OTHERS)),
    "batch-delivered": with_ack("delivered", extra(BATCH, OTHERS)),
    "sequential-delivered": with_ack("delivered", replace(SEQUENTIAL, columns=EXTRA_LOAD, skips=OTHERS)),
    "single-cores": extra(f"{SINGLE} --daemon-cpus {many_cpus()}"),
    "batch-cores": extra(f"{BATCH} --daemon-cpus {many_cpus()}"),
    "pipe": Workload(f"load {WRITES} --via pipe", PIPE, skips=OTHERS),
    "backlog-1m": backlog(1_000_000),
    "backlog-10m": backlog(10_000_000),
    "send-1mb": Workload("send --bytes 1000000", COMMAND, skips=OTHERS),
    "send-1gb": Workload("send --bytes 1000000000", COMMAND, skips=OTHERS),
    "export-1mb": Workload("export --bytes 1000000", COMMAND, skips=OTHERS),
    "export-1gb": Workload("export --bytes 1000000000", COMMAND, skips=OTHERS),
    "lambda": Workload("lambda", LAMBDA, skips=OTHERS),
    "idle": Workload("idle", IDLE),
    "disk": Workload("disk", DISK),
}

HEAVY_CLIENTS = "arrays,gzip-arrays,zstd-arrays,inflating,long-lines,flood"

STRESS = {
    "drain": drain("--backlog-bytes 8000000"),
    "drain-10x": drain("--backlog-bytes 80000000"),
    "drain-small-requests": drain("--request-bytes 300 --backlog-bytes 1000000"),
    "drain-huge-events": drain("--event-bytes 1000000"),
    "drain-hung": drain("--hung 10"),
    # Among all kinds, the heavy ones get only a part of the connections.
    "drain-heavy-clients": drain(f"--clients {HEAVY_CLIENTS}"),
    "drain-thousand-clients": drain("--clients thousand"),
    "drain-all-clients": drain("--clients all"),
    "isolation-line-and-close": isolation("line-and-close"),
    "isolation-silent": isolation("silent"),
    "isolation-silent-tcp": isolation("silent-tcp"),
    "isolation-abandoned-flush": isolation("abandoned-flush"),
    "isolation-long-lines": isolation("long-lines"),
    "isolation-flood": isolation("flood"),
    "isolation-inflating": isolation("inflating"),
    "isolation-thousand": isolation("thousand"),
    "isolation-unfinished": isolation("unfinished-heads,unfinished-lines"),
    "isolation-sdk-calls": isolation("sdk-calls"),
    "isolation-large-messages": isolation("large-messages"),
    "isolation-heavy-crowd": isolation(f"{HEAVY_CLIENTS},thousand"),
    "isolation-all": isolation("all"),
    "uplink-1": uplink(1, 2000),
    "uplink-5": uplink(5, 50000),
    "poison-record": poison("record"),
    "poison-call": poison("call"),
    "poison-call-500": poison("call-500"),
    "stored-once": stored_once("--keys"),
    "stored-once-sdk": stored_once("--keys --body put-record"),
    "stored-once-forward": stored_once("--via forward --mode packed --acks --per-request 10"),
    "stored-once-pipe": stored_once("--via pipe --connections 4 --per-request 10"),
}

SETS = {"standard": STANDARD, "extra": EXTRA, "stress": STRESS}
WORKLOADS = STANDARD | EXTRA | STRESS
