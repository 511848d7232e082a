//! An HTTPS proxy in front of vcsim.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;

use kprov_pki::CertifiedKey;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::faults::{self, FaultConfig};

#[derive(Debug)]
pub struct Proxy {
    pub vcsim: SocketAddr,
    pub fault_config: Mutex<FaultConfig>,
    /// Where the last disk that was uploaded is kept.
    pub upload: PathBuf,
}

/// A request's first line and cookie, or a reply's status and cookie, and its body.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub line: String,
    pub cookie: String,
    pub body: String,
}

impl Message {
    pub fn reply(status: u16, body: String) -> Self {
        Self {
            line: format!("HTTP/1.1 {status} -"),
            cookie: String::new(),
            body,
        }
    }

    /// Leaves the body unread, and returns its length if one is given.
    fn read_head(reader: &mut impl BufRead) -> io::Result<(Self, u64)> {
        let mut lines = reader.lines();
        let mut message = Self {
            line: lines.next().ok_or(io::ErrorKind::UnexpectedEof)??,
            ..Self::default()
        };
        let mut length = 0;
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(": ") else {
                break;
            };
            match name.to_ascii_lowercase().as_str() {
                "content-length" => length = value.parse().map_err(io::Error::other)?,
                "cookie" | "set-cookie" => message.cookie = format!("{line}\r\n"),
                _ => {}
            }
        }
        Ok((message, length))
    }

    fn write(&self, writer: &mut impl Write) -> io::Result<()> {
        let Self { line, cookie, body } = self;
        writer.write_all(
            format!(
                "{line}\r\n{cookie}Content-Type: text/xml\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        )?;
        writer.flush()
    }
}

impl Proxy {
    /// Serves on a loopback port until the test process exits.
    pub fn listen(self: Arc<Self>, identity: &CertifiedKey) -> SocketAddr {
        let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).expect("valid PEM");
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("valid PEM");
        #[expect(deprecated, reason = "kprov is built with ring")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder
            .with_safe_default_protocol_versions()
            .expect("ring supports the default protocol versions")
            .with_no_client_auth();
        let config = Arc::new(
            builder
                .with_single_cert(vec![certificate], key)
                .expect("the key matches the certificate"),
        );
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("the listener is bound");
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let proxy = self.clone();
                let config = config.clone();
                std::thread::spawn(move || proxy.serve(socket, config));
            }
        });
        address
    }

    fn serve(&self, socket: TcpStream, config: Arc<ServerConfig>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut client = BufReader::new(StreamOwned::new(
            ServerConnection::new(config).map_err(io::Error::other)?,
            socket,
        ));
        loop {
            let (mut request, length) = Message::read_head(&mut client)?;
            let mut body = client.by_ref().take(length);
            if request.line.contains(" /nfc/") {
                io::copy(&mut body, &mut std::fs::File::create(&self.upload)?)?;
            } else {
                body.read_to_string(&mut request.body)?;
            }
            faults::handle_request(self, request)?.write(client.get_mut())?;
        }
    }

    pub fn forward(&self, request: &Message) -> io::Result<Message> {
        let mut vcsim = TcpStream::connect(self.vcsim)?;
        // HTTP/1.0 ends a reply by closing the connection, and has no chunked encoding.
        Message {
            line: request.line.replace("HTTP/1.1", "HTTP/1.0"),
            ..request.clone()
        }
        .write(&mut vcsim)?;
        let mut vcsim = BufReader::new(vcsim);
        let (mut reply, _) = Message::read_head(&mut vcsim)?;
        vcsim.read_to_string(&mut reply.body)?;
        Ok(Message {
            line: reply.line.replace("HTTP/1.0", "HTTP/1.1"),
            ..reply
        })
    }
}
