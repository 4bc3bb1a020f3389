//! The cluster-wide keys of Slurm that Berth does not use.

use super::key::Key;
use super::settings::Settings;

const PLUMBING: &str = "Slurm's own plumbing";
const DAEMON_FLAG: &str = "addresses, directories and logs are flags of the daemons";
const DATABASE: &str = "the controllers keep the history themselves";
pub(super) const TUNING: &str = "Berth has no such timer or table to tune";

pub(super) const KEYS: &[Key<Settings>] = &[
    // What Berth lacks
    Key::restricting("UsePAM", "jobs start without PAM's checks and limits"),
    Key::restricting("MCSPlugin", "nodes and listings are not divided by security label"),
    Key::restricting("JobContainerType NamespaceType", "jobs share the host's /tmp"),
    Key::restricting("VSizeFactor", "virtual memory is not limited"),
    Key::unsupported("CliFilterPlugins PlugStackConfig PrEpParameters", "Slurm's plug-ins are not loaded"),
    Key::unsupported("PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin", "no site factor"),
    Key::unsupported("PrologSlurmctld EpilogSlurmctld SrunProlog SrunEpilog", "the program is not run"),
    Key::unsupported("UnkillableStepProgram SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg", "the program is not run"),
    Key::unsupported("PrologTimeout EpilogTimeout", "PrologEpilogTimeout applies to both"),
    Key::unsupported("OverTimeLimit", "jobs end at their limit"),
    Key::unsupported("JobFileAppend", "output files are truncated unless a job gives --open-mode=append"),
    Key::unsupported("KillOnBadExit WaitTime", "a step's other tasks go on unless srun is told otherwise"),
    Key::unsupported("RequeueExit RequeueExitHold", "no exit code requeues a job"),
    Key::unsupported("MailDomain", "mail goes to the bare user name"),
    Key::unsupported("TopologyPlugin TopologyParam", "placement does not consider the network"),
    Key::unsupported("FederationParameters", "clusters are not federated"),
    Key::unsupported("BurstBufferType", "there are no burst buffers"),
    Key::unsupported("ScronParameters", "there is no scrontab"),
    Key::unsupported("NodeFeaturesPlugins RebootProgram", "nodes are not rebooted"),
    Key::unsupported("AuthAltTypes AuthAltParameters", "there is no REST daemon and no JWT"),
    Key::unsupported("AllowSpecResourcesUsage", "jobs never get a node's reserved cores"),
    Key::unsupported(
        "PropagateResourceLimits PropagateResourceLimitsExcept PropagatePrioProcess",
        "jobs get the agent's resource limits and nice value",
    ),
    Key::unsupported(
        "SuspendProgram SuspendRate SuspendTime SuspendTimeout SuspendExcNodes SuspendExcParts SuspendExcStates \
         ResumeProgram ResumeFailProgram ResumeRate ResumeTimeout PowerPlugin PowerParameters CpuFreqDef \
         CpuFreqGovernors GpuFreqDef",
        "power is not managed",
    ),
    Key::unsupported(
        "AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInterconnectType AcctGatherInfinibandType \
         AcctGatherProfileType ExtSensorsType",
        "only CPU time and peak memory are recorded",
    ),
    // What Berth does its own way
    Key::not_needed(
        "SlurmctldHost SlurmctldAddr SlurmctldPort SlurmdPort ControlMachine ControlAddr BackupController BackupAddr \
         StateSaveLocation SlurmdSpoolDir SlurmctldPidFile SlurmdPidFile SlurmctldLogFile SlurmdLogFile \
         SlurmSchedLogFile SlurmSchedLogLevel SlurmctldDebug SlurmdDebug SlurmctldSyslogDebug SlurmdSyslogDebug \
         DebugFlags LogTimeFormat SlurmdUser SrunPortRange",
        DAEMON_FLAG,
    ),
    Key::not_needed(
        "AuthType AuthInfo CredType CryptoType JobCredentialPrivateKey JobCredentialPublicCertificate TLSType \
         TLSParameters CertmgrType CertmgrParameters HashPlugin",
        "the daemons use mutual TLS",
    ),
    Key::not_needed(
        "AccountingStorageType AccountingStorageHost AccountingStorageBackupHost AccountingStorageExternalHost \
         AccountingStoragePort AccountingStorageUser AccountingStoragePass AccountingStorageLoc \
         AccountingStorageParameters AccountingStorageTRES AccountingStoreFlags AccountingStoreJobComment \
         JobCompType JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPort JobCompUser JobAcctGatherType \
         JobAcctGatherFrequency JobAcctGatherParams DefaultStorageHost DefaultStorageLoc DefaultStoragePass \
         DefaultStoragePort DefaultStorageType DefaultStorageUser MaxDBDMsgs TrackWCKey",
        DATABASE,
    ),
    Key::not_needed("ProctrackType TaskPlugin TaskPluginParam PrologFlags", "agents contain and prepare every job"),
    Key::not_needed(
        "SlurmctldTimeout MessageTimeout TCPTimeout BatchStartTimeout EioTimeout EpilogMsgTime GetEnvTimeout \
         GroupUpdateForce GroupUpdateTime InactiveLimit KeepAliveTime MaxJobId MaxStepCount MaxTasksPerNode TreeWidth \
         SchedulerTimeSlice AcctGatherNodeFreq ExtSensorsFreq",
        TUNING,
    ),
    Key::not_needed(
        "SwitchType SwitchParameters PluginDir LaunchType LaunchParameters InteractiveStepOptions MpiParams \
         CommunicationParameters SlurmctldParameters SlurmctldPlugstack SlurmdPlugstack RoutePlugin ReconfigFlags \
         BcastExclude BcastParameters SbcastParameters CoreSpecPlugin MCSParameters PrEpPlugins TmpFS X11Parameters \
         DataParserParameters",
        PLUMBING,
    ),
    Key::not_needed(
        "CacheGroups CheckpointType JobCheckpointDir SchedulerPort SchedulerAuth SchedulerRootFilter ChosLoc Layouts \
         MemLimitEnforce MsgAggregationParams SallocDefaultCommand",
        "retired from Slurm",
    ),
];
