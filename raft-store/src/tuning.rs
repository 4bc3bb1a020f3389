//! RocksDB's settings. Memory is bounded by the constants here, whatever the size of the history.

use std::sync::LazyLock;

use rocksdb::{BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode, LogLevel, Options};

const MIB: usize = 1 << 20;
const LOG_WRITE_BUFFER: usize = 2 * MIB;
const STATE_WRITE_BUFFERS: usize = 12 * MIB;
const BLOCK_CACHE: usize = 12 * MIB;

static CACHE: LazyLock<Cache> = LazyLock::new(|| Cache::new_lru_cache(BLOCK_CACHE));

pub(crate) fn log() -> Options {
    let mut options = database();
    tables(&mut options, 32 << 10);
    options.set_write_buffer_size(LOG_WRITE_BUFFER);
    options.set_max_write_buffer_number(4);
    options.set_target_file_size_base(8 * MIB as u64);
    // A write only fills a buffer, and the syncer's thread makes the system calls.
    options.set_manual_wal_flush(true);
    // Syncing a file that does not grow spares the file system a journal commit.
    options.set_recycle_log_file_num(2);
    // Opens after any torn tail. The syncer's mark tells that from the loss of acknowledged writes.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options
}

pub(crate) fn state() -> Options {
    let mut options = database();
    // Without a write-ahead log, only this keeps the families at one and the same log entry.
    options.set_atomic_flush(true);
    options.set_db_write_buffer_size(STATE_WRITE_BUFFERS);
    options
}

pub(crate) fn state_family(block_size: usize) -> Options {
    let mut options = Options::default();
    tables(&mut options, block_size);
    options.set_max_write_buffer_number(3);
    options.set_max_bytes_for_level_base(64 * MIB as u64);
    options.set_target_file_size_base(32 * MIB as u64);
    // A file with a run of deletions is compacted soon, which is what gives the space back.
    options.add_compact_on_deletion_collector_factory(4096, 2048, 0.0);
    options
}

fn database() -> Options {
    let mut options = Options::default();
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(MIB);
    options.set_max_manifest_file_size(8 * MIB);
    options.set_manifest_preallocation_size(64 << 10);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(1);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    // Written in one go, a large file would hold up the log's next sync.
    options.set_bytes_per_sync(MIB as u64);
    options
}

fn tables(options: &mut Options, block_size: usize) {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(block_size);
    table.set_block_cache(&CACHE);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_cache_index_and_filter_blocks(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_arena_block_size(256 << 10);
}
