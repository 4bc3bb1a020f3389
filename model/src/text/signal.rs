//! Signals, by their Linux names and numbers.

use std::str::FromStr;

use super::{TextError, TextResult, digits, strip_prefix_any_case};
use crate::{Span, WarningSignal};

/// In the order of their numbers, from 1.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];
const LAST_REALTIME: i32 = 64;

/// `USR1`, `SIGUSR1` or `10`, in any case.
pub fn parse(text: &str) -> TextResult<i32> {
    let name = strip_prefix_any_case(text, "SIG").unwrap_or(text);
    let named = || (1..).zip(NAMES).find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(number, _)| number);
    let number = digits(text).or_else(named).filter(|number| (1..=LAST_REALTIME).contains(number));
    number.ok_or_else(|| TextError::expected(text, "a signal such as USR1, SIGTERM or 10"))
}

/// `[{R|B}:]SIGNAL[@SECONDS]`, 60 seconds by default.
impl FromStr for WarningSignal {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<WarningSignal> {
        let (modes, rest) = text.rsplit_once(':').unwrap_or(("", text));
        let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
        let Some(seconds) = digits::<u16>(seconds).filter(|_| modes.chars().all(|mode| "BbRr:".contains(mode))) else {
            return Err(TextError::expected(text, "of the form [B:]SIGNAL[@SECONDS], with up to 65535 seconds"));
        };
        Ok(WarningSignal {
            signal: parse(signal)?,
            before_end: Span::seconds(seconds.into()),
            batch_only: modes.contains(['B', 'b']),
            yields_to_reservation: modes.contains(['R', 'r']),
        })
    }
}
