//! Berth's node agent and job supervisor.
