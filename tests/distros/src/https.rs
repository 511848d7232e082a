//! Minimal servers, each on a thread that runs until the process exits.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_pki::CertifiedKey;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// An HTTP request without a body.
pub struct Request {
    pub path: String,
    header_lines: Vec<String>,
}

impl Request {
    /// Returns the value of the header `name`, or an empty string.
    pub fn get_header(&self, name: &str) -> &str {
        self.header_lines
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map_or("", |(_, value)| value)
    }

    /// Returns the `user:password` of basic authentication, or an empty string.
    pub fn decode_credentials(&self) -> String {
        let encoded = self.get_header("authorization").trim_start_matches("Basic ");
        let decoded = STANDARD.decode(encoded).unwrap_or_default();
        String::from_utf8_lossy(&decoded).into_owned()
    }
}

pub struct Response {
    /// The status code and the reason phrase, followed by any header lines.
    head: String,
    body: String,
}

impl Response {
    pub fn from_body(body: impl Into<String>) -> Self {
        Self {
            head: "200 OK".to_owned(),
            body: body.into(),
        }
    }

    pub fn from_status(status: &str) -> Self {
        Self {
            head: status.to_owned(),
            body: String::new(),
        }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("\r\n{name}: {value}");
        self
    }
}

/// Serves HTTPS at `address`, with one request per connection.
pub fn spawn_server(
    address: (&str, u16),
    identity: &CertifiedKey,
    handle_request: impl Fn(&Request) -> Response + Send + Sync + 'static,
) {
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).expect("the certificate is PEM");
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("the key is PEM");
    let config = ServerConfig::builder_with_provider(kprov_pki::install_tls_provider())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default TLS versions")
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .expect("the key matches the certificate");
    let config = Arc::new(config);
    spawn_listener(address, move |socket| {
        let connection = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(connection, socket);
        let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let request_line = lines.next().unwrap_or_default();
        let Some(path) = request_line.split(' ').nth(1) else {
            return Ok(());
        };
        let request = Request {
            path: path.to_owned(),
            header_lines: lines.take_while(|line| !line.is_empty()).collect(),
        };
        let Response { head, body } = handle_request(&request);
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )?;
        stream.conn.send_close_notify();
        stream.flush()
    });
}

/// Forwards the TCP port `port` to the same port of `upstream_host`.
pub fn spawn_proxy(port: u16, upstream_host: String) {
    spawn_listener(("0.0.0.0", port), move |client| {
        let upstream = TcpStream::connect((upstream_host.as_str(), port))?;
        thread::scope(|scope| {
            scope.spawn(|| copy_stream(&client, &upstream));
            copy_stream(&upstream, &client)
        })
    });
}

fn copy_stream(mut source: &TcpStream, mut destination: &TcpStream) -> io::Result<()> {
    io::copy(&mut source, &mut destination).ok();
    destination.shutdown(Shutdown::Both)
}

fn spawn_listener(
    address: (&str, u16),
    handle_connection: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
) {
    let listener = TcpListener::bind(address).expect("the port is free");
    let handle_connection = Arc::new(handle_connection);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let handle_connection = handle_connection.clone();
            thread::spawn(move || handle_connection(socket));
        }
    });
}
