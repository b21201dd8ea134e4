# Two providers for Hetzner serve this kind with different schemas, and this covers both, by paperclipinc's code at
# v2.1.0. They keep no hash, so nodes from before an unseen edit are `BaselineUnknown`. The list of images is up to five
# minutes behind, so pause a rollout before you delete the snapshot that it names. Without a token, the network,
# firewalls and labels are taken from the class at the launch, and the server's type is not checked.
group: karpenter.hetzner.cloud
kind: HCloudNodeClass
# The server check compares the first four. `kubelet` describes the node and does not configure it.
ignore: [firewallIDs, labels, locations, networkID, kubelet]
defaults:
  enablePublicIPv4: true
  enablePublicIPv6: true
  imageSelector.version: ""
  placementGroupStrategy: spread
  userData: ""
sets: [sshKeyIDs, imageSelector.ids]
sensitive: [userData, bootstrap.*.inline]
harmless: [imageSelector.version, "locations[*]", placementGroupStrategy]
secretRefs: [userDataSecretRef, bootstrap.*.secretRef]
live: HetznerServer
kubernetesVersion:
  pin: bootstrap.k0sVersion
image:
  format: Number
  published:
    list: status.resolvedImages
    id: imageID
    ready: ImagesReady
    match:
      - {field: architecture, label: kubernetes.io/arch, values: {x86: amd64, arm: arm64}}
# Twice the period at which the provider refreshes the list.
imageListLagSeconds: 600
