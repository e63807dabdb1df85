createNamespace: true
flexShims: true
metrics: {enabled: true}
pools:
- {name: small, path: /var/lib/pools/small}
- {name: tight, path: /var/lib/pools/tight}
discovery:
- {path: /var/lib/disks, class: drives}
inline:
  drivers: [bounded, test/secret, test/named, example/loop]
classes:
- {name: berth}
- {name: small, parameters: {pool: small}}
- {name: tight, parameters: {pool: tight}}
- {name: array, parameters: {driver: example/loop, fsType: xfs}}
- {name: manual, parameters: {driver: example/manual}}
controller:
  maxWaitForUnmount: 10s
  releaseLostClaimsAfter: 10s
  wipeClasses: [by-hand]
