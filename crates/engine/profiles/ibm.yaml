# IBM Cloud's provider, by its code at dd7e728. It hashes the whole spec, so without the gate it replaces nodes even for
# a reordered list. Its claims have no `status.imageID`, so only it can find a new image.
group: karpenter-ibm.sh
kind: IBMNodeClass
defaults:
  blockDeviceMappings[*].rootVolume: false
  blockDeviceMappings[*].volumeSpec.capacity: 100
  blockDeviceMappings[*].volumeSpec.profile: general-purpose
# Not `blockDeviceMappings`: two equal ones are not one.
sets:
  - blockDeviceMappings[*].volumeSpec.tags
  - iksDynamicPools.allowedInstanceTypes
  - loadBalancerIntegration.targetGroups
  - securityGroups
  - sshKeys
quantities:
  - kubelet.evictionHard.*
  - kubelet.evictionSoft.*
  - kubelet.kubeReserved.*
  - kubelet.systemReserved.*
durations: [iksDynamicPools.cleanupPolicy.emptyPoolTTL, kubelet.evictionSoftGracePeriod.*]
# `sshKeys` is meant to hold IDs, but the CRD takes any text there.
sensitive: [sshKeys, userData, userDataAppend]
harmless:
  - blockDeviceMappings[*].deviceName
  - blockDeviceMappings[*].volumeSpec.encryptionKeyID
  - blockDeviceMappings[*].volumeSpec.profile
  - iksClusterID
  - iksDynamicPools.allowedInstanceTypes[*]
  - iksDynamicPools.namePrefix
  - iksWorkerPoolID
  - image
  - imageSelector.majorVersion
  - imageSelector.minorVersion
  - imageSelector.os
  - imageSelector.variant
  - instanceProfile
  - instanceRequirements.maximumHourlyPrice
  - kubelet.clusterDNS[*]
  - loadBalancerIntegration.targetGroups[*].loadBalancerID
  - loadBalancerIntegration.targetGroups[*].poolName
  - placementTarget
  - region
  - resourceGroup
  - securityGroups[*]
  - subnet
  - vpc
  - zone
providerHash:
  annotation: karpenter-ibm.sh/nodeclass-hash
  versionAnnotation: karpenter-ibm.sh/nodeclass-hash-version
