version: "2"
run:
  build-tags: [guest, e2e, failpoints]
linters:
  default: standard
  enable: [bodyclose, containedctx, copyloopvar, depguard, errorlint, exhaustive, gocritic, nilerr, nilnil, noctx, nolintlint, revive, unconvert, usetesting]
  settings:
    exhaustive: {default-signifies-exhaustive: true}
    errcheck:
      exclude-functions: [golang.org/x/sys/unix.Close]
    revive:
      rules: [{name: exported}, {name: package-comments}, {name: context-as-argument}, {name: error-return}, {name: receiver-naming}, {name: unused-parameter}]
    # Each package imports only from the groups below its own; see docs/design.md.
    depguard:
      rules:
        linux:
          list-mode: lax
          files: ["**/internal/linux/**", "!$test"]
          allow: [github.com/berth-storage/berth/internal/linux]
          deny: &upward [{pkg: github.com/berth-storage/berth, desc: a package imports only from the groups below its own}]
        vocabulary:
          list-mode: lax
          files: ["**/internal/volume/**", "**/internal/config/**", "**/internal/pace/**", "!$test"]
          allow: [github.com/berth-storage/berth/internal/volume]
          deny: *upward
        store:
          list-mode: lax
          files: ["**/internal/store/**", "**/internal/rootdir/**", "!$test"]
          allow: [github.com/berth-storage/berth/internal/linux, github.com/berth-storage/berth/internal/volume]
          deny: *upward
        operation:
          list-mode: lax
          files: ["**/internal/operation/**", "!$test"]
          allow:
          - github.com/berth-storage/berth/internal/linux
          - github.com/berth-storage/berth/internal/store
          - github.com/berth-storage/berth/internal/volume
          deny: *upward
        pool:
          list-mode: lax
          files: ["**/internal/pool/**", "!$test"]
          allow:
          - github.com/berth-storage/berth/internal/config
          - github.com/berth-storage/berth/internal/linux
          - github.com/berth-storage/berth/internal/rootdir
          - github.com/berth-storage/berth/internal/volume
          deny: *upward
        stream:
          list-mode: lax
          files: ["**/internal/stream/**", "**/internal/restic/**", "!$test"]
          allow: [github.com/berth-storage/berth/internal/linux, github.com/berth-storage/berth/internal/volume]
          deny: *upward
        objects:
          list-mode: lax
          files: ["**/internal/objects/**", "!$test"]
          allow: [github.com/berth-storage/berth/internal/volume]
          deny: *upward
        no-particular-driver:
          list-mode: lax
          # flextool is the toolbox for authors of Flex drivers, so that protocol is its subject.
          files: ["!**/internal/driver/**", "!**/internal/flextool/**", "!$test"]
          deny:
          - pkg: github.com/berth-storage/berth/internal/driver/
            desc: ask the registry for an ability, or read the plan
        driver:
          list-mode: lax
          files: ["**/internal/driver/**", "!**/drivertest/**", "!$test"]
          allow:
          - github.com/berth-storage/berth/internal/config
          - github.com/berth-storage/berth/internal/driver
          - github.com/berth-storage/berth/internal/linux
          - github.com/berth-storage/berth/internal/pool
          - github.com/berth-storage/berth/internal/rootdir
          - github.com/berth-storage/berth/internal/volume
          deny: *upward
        manager:
          list-mode: lax
          files: ["**/internal/node/**", "**/internal/disks/**", "**/internal/manifest/**", "!$test"]
          allow:
          - github.com/berth-storage/berth/internal/config
          - github.com/berth-storage/berth/internal/driver
          - github.com/berth-storage/berth/internal/linux
          - github.com/berth-storage/berth/internal/objects
          - github.com/berth-storage/berth/internal/operation
          - github.com/berth-storage/berth/internal/pace
          - github.com/berth-storage/berth/internal/pool
          - github.com/berth-storage/berth/internal/rootdir
          - github.com/berth-storage/berth/internal/store
          - github.com/berth-storage/berth/internal/stream
          - github.com/berth-storage/berth/internal/volume
          deny: *upward
        decisions:
          list-mode: strict
          files: ["**/internal/attach/**", "**/internal/move/**", "!$test"]
          allow: [container/heap, fmt, maps, slices, time]
        policy:
          list-mode: strict
          files: ["**/internal/policy/**", "!$test"]
          # It takes only types from store and disks. Without os, context and time, it cannot do I/O by accident.
          allow:
          - cmp
          - encoding/json
          - errors
          - fmt
          - maps
          - slices
          - strings
          - k8s.io/api/
          - k8s.io/apimachinery/
          - k8s.io/utils/ptr
          - github.com/berth-storage/berth/internal/disks
          - github.com/berth-storage/berth/internal/objects
          - github.com/berth-storage/berth/internal/store
          - github.com/berth-storage/berth/internal/volume
        cluster:
          list-mode: lax
          files: ["**/internal/kube/**", "!$test"]
          deny:
          - {pkg: github.com/berth-storage/berth/internal/cli, desc: the command line is above}
          - {pkg: github.com/berth-storage/berth/internal/host, desc: the roles do not import one another}
          - {pkg: github.com/berth-storage/berth/internal/flextool, desc: the roles do not import one another}
        machine:
          list-mode: lax
          files: ["**/internal/host/**", "!$test"]
          deny:
          - {pkg: github.com/berth-storage/berth/internal/cli, desc: the command line is above}
          - {pkg: github.com/berth-storage/berth/internal/flextool, desc: the roles do not import one another}
          - {pkg: github.com/berth-storage/berth/internal/kube, desc: the roles do not import one another}
        roles:
          list-mode: lax
          files: ["**/internal/flextool/**", "**/internal/metrics/**", "!$test"]
          deny:
          - {pkg: github.com/berth-storage/berth/internal/cli, desc: the command line is above}
          - {pkg: github.com/berth-storage/berth/internal/host, desc: the roles do not import one another}
          - {pkg: github.com/berth-storage/berth/internal/flextool, desc: the roles do not import one another}
          - {pkg: github.com/berth-storage/berth/internal/kube, desc: the roles do not import one another}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports, golines]
  settings:
    golines: {max-len: 120, tab-len: 4, reformat-tags: false}
    goimports: {local-prefixes: [github.com/berth-storage/berth]}
issues: {max-issues-per-linter: 0, max-same-issues: 0}
