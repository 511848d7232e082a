//! The addresses at which the host reaches the services.

use std::net::SocketAddrV4;

use kprov_core::Result;
use kprov_model::context::RuntimeContext;
use kprov_model::layout::Service;
use serde::Serialize;

use super::{dns, registry};

/// The name, the service and the TCP port of each endpoint.
const ENDPOINTS: [(&str, Service, u16); 4] = [
    ("http", Service::Balancer, 80),
    ("https", Service::Balancer, 443),
    ("dns", Service::Dns, 53),
    ("registry", Service::Registry, Service::REGISTRY_PORT),
];

/// How to use one service from the host.
#[derive(Debug, Serialize)]
pub struct ServiceEndpoint {
    /// `http`, `https`, `dns` or `registry`.
    pub service: &'static str,
    /// The name of the machine that runs the service.
    pub machine: String,
    /// The TCP address at which the host reaches the service.
    pub address: String,
    /// Usage instructions.
    pub advice: String,
}

/// Returns the endpoints of the cluster's services, and forwards their ports if the host has no route to them.
pub async fn list_endpoints(context: &dyn RuntimeContext) -> Result<Vec<ServiceEndpoint>> {
    let layout = context.get_layout();
    let mut endpoints = Vec::new();
    for (name, service, port) in ENDPOINTS {
        let Some(machine) = layout.find_service_host(service) else {
            continue;
        };
        let guest_address = SocketAddrV4::new(context.get_address(machine)?, port);
        let host_address = context.forward_port(machine, guest_address).await?;
        let advice = match service {
            Service::Dns => dns::format_usage(layout, guest_address, host_address),
            Service::Registry => registry::export_credentials(context, host_address)?,
            _ => format!("ingress for *.apps.{}", layout.network.zone),
        };
        endpoints.push(ServiceEndpoint {
            service: name,
            machine: machine.name.clone(),
            address: host_address.to_string(),
            advice,
        });
    }
    Ok(endpoints)
}
