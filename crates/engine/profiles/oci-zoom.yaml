# Zoom's provider for OCI, by its code at ff0a12c. It writes a hash on classes and claims and never compares the two, so
# that hash is not used, and only a policy has a node replaced for an edit of the class.
group: karpenter.k8s.oracle
kind: OciNodeClass
# The image check and the provider compare what the selectors resolve to. The provider no longer reads `tags`.
ignore: [imageSelector, securityGroupSelector, subnetSelector, tags]
# Not `blockDevices`: two equal ones are not one.
sets: [agentList]
quantities:
  - kubelet.evictionHard.*
  - kubelet.evictionSoft.*
  - kubelet.kubeReserved.*
  - kubelet.systemReserved.*
durations: [kubelet.evictionSoftGracePeriod.*]
sensitive: [metaData, preInstallScript, userData]
harmless:
  - agentList[*]
  - imageFamily
  - imageSelector[*].compartmentId
  - imageSelector[*].id
  - imageSelector[*].name
  - kubelet.clusterDNS[*]
  - securityGroupSelector[*].id
  - securityGroupSelector[*].name
  - subnetSelector[*].id
  - subnetSelector[*].name
  - vcnId
kubernetesVersion:
  fromImage: true
image:
  published:
    list: status.images
    id: id
    ready: ImageReady
    firstFit: true
