apiVersion: kubeadm.k8s.io/v1beta4
nodeRegistration:
  name: "{{ hostname }}"
  taints: [] # The engine applies them.
  kubeletExtraArgs: [{ name: node-ip, value: "{{ address }}" }]
{% if not is_control_plane %}
kind: JoinConfiguration
discovery: { file: { kubeConfigPath: /run/kprov-join.conf } }
{% else %}
kind: InitConfiguration
localAPIEndpoint: { advertiseAddress: "{{ address }}" }
bootstrapTokens: [{ ttl: 1s }] # Each join creates its own token.
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: "v{{ version }}"
controlPlaneEndpoint: "{{ api_hostname }}:6443"
encryptionAlgorithm: ECDSA-P256
networking: { podSubnet: "{{ network.pod_cidr }}", serviceSubnet: "{{ network.service_cidr }}" }
apiServer: { certSANs: {{ certificate_names_json }} }
# The versions that the node image contains.
etcd: { local: { imageTag: 3.5.16-0 } }
dns: { imageTag: v1.8.4 }
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failSwapOn: false
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: { maxPerCore: 0 } # Keeps the kernel's limit, which a node in a container cannot change.
{% endif %}
