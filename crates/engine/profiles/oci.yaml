# Oracle's own provider, by its code at b26d656. Its status lists old images too, and does not say which fits a shape,
# so only the provider can tell which one would launch.
group: oci.oraclecloud.com
kind: OCINodeClass
# The provider compares what these select with the machine. It would miss a security group that is taken away, so
# those stay in. A display name changes nothing.
ignore:
  - capacityReservationConfigs
  - clusterPlacementGroupConfigs
  - networkConfig.primaryVnicConfig.subnetConfig
  - networkConfig.primaryVnicConfig.vnicDisplayname
  - networkConfig.secondaryVnicConfigs[*].subnetConfig
  - networkConfig.secondaryVnicConfigs[*].vnicDisplayname
  - volumeConfig.bootVolumeConfig.imageConfig
providerResolves:
  - capacityReservationConfigs
  - clusterPlacementGroupConfigs
  - networkConfig.primaryVnicConfig.subnetConfig
  - networkConfig.secondaryVnicConfigs[*].subnetConfig
  - volumeConfig.bootVolumeConfig.imageConfig
defaults:
  networkConfig.primaryVnicConfig.skipSourceDestCheck: true
  networkConfig.secondaryVnicConfigs[*].skipSourceDestCheck: true
  volumeConfig.bootVolumeConfig.pvEncryptionInTransit: false
# Not `secondaryVnicConfigs`: two equal ones are not one.
sets:
  - networkConfig.primaryVnicConfig.networkSecurityGroupConfigs
  - networkConfig.secondaryVnicConfigs[*].networkSecurityGroupConfigs
  - shapeConfigs
  - sshAuthorizedKeys
quantities:
  - kubeletConfig.evictionHard.*
  - kubeletConfig.evictionSoft.*
  - kubeletConfig.kubeReserved.*
  - kubeletConfig.systemReserved.*
durations: [kubeletConfig.evictionSoftGracePeriod.*]
sensitive: [kubeletConfig.extraArgs, metadata, postBootstrapInitScript, preBootstrapInitScript, sshAuthorizedKeys]
harmless:
  - capacityReservationConfigs[*].capacityReservationFilter.compartmentId
  - capacityReservationConfigs[*].capacityReservationFilter.displayName
  - capacityReservationConfigs[*].capacityReservationId
  - clusterPlacementGroupConfigs[*].clusterPlacementGroupFilter.compartmentId
  - clusterPlacementGroupConfigs[*].clusterPlacementGroupFilter.displayName
  - clusterPlacementGroupConfigs[*].clusterPlacementGroupId
  - computeClusterConfig.computeClusterFilter.compartmentId
  - computeClusterConfig.computeClusterFilter.displayName
  - computeClusterConfig.computeClusterId
  - kubeletConfig.clusterDNS[*]
  - launchOptions.bootVolumeType
  - launchOptions.firmware
  - launchOptions.networkType
  - launchOptions.remoteDataVolumeType
  - networkConfig.primaryVnicConfig.ipv6AddressIpv6SubnetCidrPairDetails[*].ipv6SubnetCidr
  - networkConfig.primaryVnicConfig.networkSecurityGroupConfigs[*].networkSecurityGroupFilter.compartmentId
  - networkConfig.primaryVnicConfig.networkSecurityGroupConfigs[*].networkSecurityGroupFilter.displayName
  - networkConfig.primaryVnicConfig.networkSecurityGroupConfigs[*].networkSecurityGroupId
  - networkConfig.primaryVnicConfig.subnetConfig.subnetFilter.compartmentId
  - networkConfig.primaryVnicConfig.subnetConfig.subnetFilter.displayName
  - networkConfig.primaryVnicConfig.subnetConfig.subnetId
  - networkConfig.primaryVnicConfig.vnicDisplayname
  - networkConfig.secondaryVnicConfigs[*].applicationResource
  - networkConfig.secondaryVnicConfigs[*].ipv6AddressIpv6SubnetCidrPairDetails[*].ipv6SubnetCidr
  - networkConfig.secondaryVnicConfigs[*].networkSecurityGroupConfigs[*].networkSecurityGroupFilter.compartmentId
  - networkConfig.secondaryVnicConfigs[*].networkSecurityGroupConfigs[*].networkSecurityGroupFilter.displayName
  - networkConfig.secondaryVnicConfigs[*].networkSecurityGroupConfigs[*].networkSecurityGroupId
  - networkConfig.secondaryVnicConfigs[*].subnetConfig.subnetFilter.compartmentId
  - networkConfig.secondaryVnicConfigs[*].subnetConfig.subnetFilter.displayName
  - networkConfig.secondaryVnicConfigs[*].subnetConfig.subnetId
  - networkConfig.secondaryVnicConfigs[*].vnicDisplayname
  - nodeCompartmentId
  - volumeConfig.bootVolumeConfig.imageConfig.imageFilter.compartmentId
  - volumeConfig.bootVolumeConfig.imageConfig.imageFilter.osFilter
  - volumeConfig.bootVolumeConfig.imageConfig.imageFilter.osVersionFilter
  - volumeConfig.bootVolumeConfig.imageConfig.imageId
  - volumeConfig.bootVolumeConfig.imageConfig.imageType
  - volumeConfig.bootVolumeConfig.kmsKeyConfig.kmsKeyId
providerHash:
  annotation: oci.oraclecloud.com/nodeclass-hash
  versionAnnotation: oci.oraclecloud.com/nodeclass-hash-version
  ignores:
    - capacityReservationConfigs
    - clusterPlacementGroupConfigs
    - computeClusterConfig
    - launchOptions
    - networkConfig.primaryVnicConfig.networkSecurityGroupConfigs
    - networkConfig.primaryVnicConfig.subnetConfig
    - networkConfig.primaryVnicConfig.vnicDisplayname
    - networkConfig.secondaryVnicConfigs[*].networkSecurityGroupConfigs
    - networkConfig.secondaryVnicConfigs[*].subnetConfig
    - networkConfig.secondaryVnicConfigs[*].vnicDisplayname
    - volumeConfig
