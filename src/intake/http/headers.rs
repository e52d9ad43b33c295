//! A request's headers, read where they lie.

/// Names match in any case. A request has few headers, so searching costs less than building a map.
#[derive(Clone, Copy)]
pub struct Headers<'a>(pub &'a [httparse::Header<'a>]);

impl<'a> Headers<'a> {
    pub fn get_all(self, name: &'static str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    }

    pub fn get(self, name: &'static str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    pub fn contains(self, name: &'static str) -> bool {
        self.get(name).is_some()
    }

    /// None also if the value is not ASCII.
    pub fn text(self, name: &'static str) -> Option<&'a str> {
        str::from_utf8(self.get(name)?).ok().filter(|text| text.is_ascii())
    }

    /// What all headers of this name list, between commas.
    pub fn items(self, name: &'static str) -> impl Iterator<Item = &'a [u8]> {
        self.get_all(name).flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn lists(self, name: &'static str, word: &str) -> bool {
        self.items(name).any(|item| item.eq_ignore_ascii_case(word.as_bytes()))
    }
}
