//! Mutual TLS between daemons. A certificate's DNS name gives its holder's role.

use std::{
    fs, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use berth_model::Time;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier, verify_server_name},
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::{
    io::{ReadHalf, WriteHalf},
    net::TcpStream,
    runtime,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::frame::{self, FrameError, MAX_FRAME_BYTES};

pub const AUTHORITY_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub type Reader = frame::Reader<ReadHalf<TlsStream<TcpStream>>>;
pub type Writer = frame::Writer<WriteHalf<TlsStream<TcpStream>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Controller,
    Agent,
}

impl Role {
    pub const ALL: [Role; 2] = [Role::Controller, Role::Agent];

    pub fn dns_name(self) -> &'static str {
        match self {
            Role::Controller => "controller.berth",
            Role::Agent => "agent.berth",
        }
    }

    fn server_name(self) -> ServerName<'static> {
        self.dns_name().try_into().expect("role names are DNS names")
    }

    fn of(certificate: &CertificateDer) -> Option<Role> {
        let parsed = ParsedCertificate::try_from(certificate).ok()?;
        Role::ALL.into_iter().find(|role| verify_server_name(&parsed, &role.server_name()).is_ok())
    }
}

/// A connection whose other side has proved its role and has our wire version.
pub struct Connection {
    pub peer: Role,
    pub reader: Reader,
    pub writer: Writer,
}

/// A daemon's TLS directory. Each handshake uses the files as they then are, so certificates rotate without a restart.
#[derive(Clone)]
pub struct Tls {
    directory: Arc<PathBuf>,
    role: Role,
    loaded: Arc<Mutex<Loaded>>,
}

struct Loaded {
    files: Files,
    /// `credentials` are from earlier files. These are tried again, as a certificate may have yet to become valid.
    refused: bool,
    credentials: Credentials,
}

#[derive(PartialEq)]
struct Files {
    authority: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

#[derive(Clone)]
struct Credentials {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    expiry: Time,
}

impl Tls {
    pub fn load(directory: &Path, role: Role) -> anyhow::Result<Tls> {
        let files = Files::read(directory)?;
        let credentials =
            files.parse(role).with_context(|| format!("cannot use the certificates in {}", directory.display()))?;
        let loaded = Arc::new(Mutex::new(Loaded { files, refused: false, credentials }));
        Ok(Tls { directory: Arc::new(directory.into()), role, loaded })
    }

    /// When this daemon's certificate expires, or the last of the authorities that it trusts, if that is sooner.
    pub fn expiry(&self) -> Time {
        self.credentials().expiry
    }

    /// `address` is `host:port`.
    pub async fn connect(&self, address: &str, peer: Role) -> Result<Connection, FrameError> {
        in_time(async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let stream = TlsConnector::from(self.credentials().client).connect(peer.server_name(), socket).await?;
            Connection::open(peer, stream.into()).await
        })
        .await
    }

    pub async fn accept(&self, socket: TcpStream) -> Result<Connection, FrameError> {
        self.accept_into(socket, |_| None).await
    }

    /// `runtime_for` names another runtime, if that is to watch the socket of a peer with this role.
    pub async fn accept_into(
        &self,
        socket: TcpStream,
        runtime_for: impl FnOnce(Role) -> Option<runtime::Handle>,
    ) -> Result<Connection, FrameError> {
        in_time(async {
            socket.set_nodelay(true)?;
            let mut stream = TlsAcceptor::from(self.credentials().server).accept(socket).await?;
            let peer = (stream.get_ref().1.peer_certificates())
                .and_then(|chain| Role::of(chain.first()?))
                .ok_or_else(|| io::Error::other("the certificate names neither controller.berth nor agent.berth"))?;
            if let Some(runtime) = runtime_for(peer) {
                let (_entered, (socket, _)) = (runtime.enter(), stream.get_mut());
                *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
            }
            Connection::open(peer, stream.into()).await
        })
        .await
    }

    /// Files that do not fit together, as in the middle of a rotation, leave the last good ones in use.
    fn credentials(&self) -> Credentials {
        let files = Files::read(&self.directory);
        let mut loaded = self.loaded.lock().expect("a panic ends the process");
        match files {
            Ok(files) if files == loaded.files && !loaded.refused => {}
            Ok(files) => {
                let parsed = files.parse(self.role);
                loaded.refused = parsed.is_err();
                match parsed {
                    Ok(credentials) => {
                        tracing::info!(expires = %credentials.expiry.timestamp(), "loaded new certificates");
                        loaded.credentials = credentials;
                    }
                    Err(_) if files == loaded.files => {}
                    Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
                }
                loaded.files = files;
            }
            Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
        }
        loaded.credentials.clone()
    }
}

async fn in_time(handshake: impl Future<Output = Result<Connection, FrameError>>) -> Result<Connection, FrameError> {
    timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::from)?
}

impl Connection {
    async fn open(peer: Role, stream: TlsStream<TcpStream>) -> Result<Connection, FrameError> {
        let (source, sink) = tokio::io::split(stream);
        let (mut reader, mut writer) = (Reader::new(source, MAX_FRAME_BYTES), Writer::new(sink));
        frame::greet(&mut reader, &mut writer).await?;
        Ok(Connection { peer, reader, writer })
    }
}

impl Files {
    fn read(directory: &Path) -> anyhow::Result<Files> {
        let read = |name| {
            let path = directory.join(name);
            fs::read(&path).with_context(|| format!("cannot read {} (`berth init` makes it)", path.display()))
        };
        Ok(Files { authority: read(AUTHORITY_FILE)?, certificate: read(CERTIFICATE_FILE)?, key: read(KEY_FILE)? })
    }

    fn parse(&self, role: Role) -> anyhow::Result<Credentials> {
        let authorities = certificates_in(&self.authority).context(AUTHORITY_FILE)?;
        let chain = certificates_in(&self.certificate).context(CERTIFICATE_FILE)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|error| anyhow!("{KEY_FILE}: {error}"))?;
        ensure!(
            Role::of(&chain[0]) == Some(role),
            "{CERTIFICATE_FILE} is not for the {role} role: it must name {} and no other role",
            role.dns_name()
        );

        let mut roots = RootCertStore::empty();
        let mut trusted_until = Time::EPOCH;
        for authority in authorities {
            trusted_until = trusted_until.max(expiry_of(&authority)?);
            roots.add(authority).context(AUTHORITY_FILE)?;
        }
        let expiry = expiry_of(&chain[0])?.min(trusted_until);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
        // The provider would try P-384 first, which takes twenty times as long.
        let provider = CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() };
        let (roots, provider) = (Arc::new(roots), Arc::new(provider));

        // Open connections would hide a certificate that others refuse, until a failover needs new ones.
        let of_clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let of_servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let (own, intermediates, now) = (&chain[0], &chain[1..], UnixTime::now());
        (of_clients.verify_client_cert(own, intermediates, now))
            .and_then(|_| of_servers.verify_server_cert(own, intermediates, &role.server_name(), &[], now))
            .with_context(|| {
                format!(
                    "{CERTIFICATE_FILE} must be from an authority in {AUTHORITY_FILE}, valid now, and for both \
                     clients and servers"
                )
            })?;

        // A resumed session would outlive the certificate that it was made with.
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(of_clients)
            .with_single_cert(chain.clone(), key.clone_key())
            .with_context(|| format!("{KEY_FILE} does not go with {CERTIFICATE_FILE}"))?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        client.resumption = Resumption::disabled();
        Ok(Credentials { client: Arc::new(client), server: Arc::new(server), expiry })
    }
}

fn certificates_in(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

fn expiry_of(certificate: &CertificateDer) -> anyhow::Result<Time> {
    Ok(Time::from_unix(x509_parser::parse_x509_certificate(certificate)?.1.validity().not_after.timestamp()))
}
