//! openraft's log and state machine on RocksDB.
