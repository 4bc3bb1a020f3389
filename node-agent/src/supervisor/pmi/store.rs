//! A node's copy of what a step's ranks have put, and the answer to each of their lines.

use std::collections::HashMap;

/// The store is outside the job's memory limit. A rank puts about a kilobyte.
const MAX_STORED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Store {
    entries: HashMap<String, String>,
    unshared: Vec<(String, String)>,
    bytes: usize,
}

pub struct World<'a> {
    pub name: &'a str,
    pub size: u32,
    /// Empty if there is none.
    pub mapping: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Reaction {
    /// What follows `cmd=`.
    Answer(String),
    Barrier,
    Abort(u8),
    Unsupported,
}

impl Store {
    /// The rank is `active` from its `init` to its `finalize`.
    pub fn react(&mut self, line: &str, world: &World, active: &mut bool) -> Reaction {
        let words: HashMap<_, _> = line.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        let word = |key| words.get(key).copied().unwrap_or_default();
        Reaction::Answer(match word("cmd") {
            "init" if word("pmi_version") == "1" => {
                *active = true;
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum appnum=0".into(),
            "get_universe_size" => format!("universe_size size={}", world.size),
            "get_my_kvsname" => format!("my_kvsname kvsname={}", world.name),
            "put" => self.put(word("key"), word("value")),
            "get" => self.get(word("key"), world),
            "barrier_in" => return Reaction::Barrier,
            "finalize" => {
                *active = false;
                "finalize_ack".into()
            }
            "abort" => return Reaction::Abort(word("exitcode").parse::<i32>().unwrap_or(1) as u8),
            _ => return Reaction::Unsupported,
        })
    }

    /// Says whether there was room. A node's own entries come back at the barrier, and are not counted again.
    pub fn keep(&mut self, key: String, value: String) -> bool {
        let size = key.len() + value.len() + size_of::<[String; 2]>();
        if self.entries.get(&key) != Some(&value) {
            if self.bytes + size > MAX_STORED_BYTES {
                return false;
            }
            self.bytes += size;
            self.entries.insert(key, value);
        }
        true
    }

    pub fn take_unshared(&mut self) -> Vec<(String, String)> {
        std::mem::take(&mut self.unshared)
    }

    fn put(&mut self, key: &str, value: &str) -> String {
        let before = self.bytes;
        if !self.keep(key.into(), value.into()) {
            return "put_result rc=-1 msg=too_much_data".into();
        }
        if self.bytes > before {
            self.unshared.push((key.into(), value.into()));
        }
        "put_result rc=0 msg=success".into()
    }

    fn get(&self, key: &str, world: &World) -> String {
        let mapping = Some(world.mapping).filter(|mapping| key == "PMI_process_mapping" && !mapping.is_empty());
        match mapping.or(self.entries.get(key).map(String::as_str)) {
            Some(value) => format!("get_result rc=0 msg=success value={value}"),
            None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORLD: World = World { name: "kvs", size: 2, mapping: "" };

    #[test]
    fn damaged_lines_get_one_line_each_or_end_the_step() {
        let lines = "cmd=init pmi_version=1\ncmd=put key=a value=b=c\ncmd=abort exitcode=-1\ncmd=get key=a\n";
        crate::fuzz::assert_survives(lines, |lines| {
            let mut store = Store::default();
            let reactions = lines.split_inclusive('\n').map(|line| store.react(line, &WORLD, &mut false));
            let one_line =
                |reaction: &Reaction| assert!(!matches!(reaction, Reaction::Answer(text) if text.contains('\n')));
            reactions
                .inspect(one_line)
                .fold(false, |_, last| last == Reaction::Answer("get_result rc=0 msg=success value=b=c".into()))
        });
    }

    #[test]
    fn own_entries_leave_room_for_those_of_other_nodes() {
        let (mut store, part) = (Store::default(), "x".repeat(MAX_STORED_BYTES * 2 / 5));
        assert!(store.put("own", &part).contains("rc=0") && store.put("own", &part).contains("rc=0"));
        let [(key, value)] = store.take_unshared().try_into().ok().unwrap();
        assert!(store.keep(key, value) && store.keep("theirs".into(), part.clone()));
        assert!(store.put("more", &part).contains("too_much_data"));
        assert!(store.put("little", "x").contains("rc=0"));
    }
}
