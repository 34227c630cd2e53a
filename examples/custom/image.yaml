# An Image that uses every field for the operating system. `make test-long GROUP=custom` builds and boots it.
apiVersion: nodekiln.dev/v1
kind: Image
name: custom
extends: ../lab/image.yaml
hardening: cis
repositories:
  - {name: contrib, components: [contrib]}
packages:
  - chrony # takes the place of systemd-timesyncd
  - mdadm # for `storage` on several disks
  - acpi-call-dkms # is compiled for the kernel below
  - iucode-tool
  - libyajl2 # crun needs it
kernel:
  package: linux-image-{arch}
  args: [transparent_hugepage=madvise]
  modules: [acpi_call, ip_vs]
  blockedModules: [nouveau]
  signingKey: ../lab/parts/signing/key.pem
  signingCertificate: ../lab/parts/signing/certificate.pem
sysctls:
  net.ipv4.vs.conntrack: 1
users:
  - name: ops
    uid: 2000
    groups: [adm]
    sudo: true
    sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOU5+Wwx/96Lk3wwh3Lj3SOUTi6Csqw7BnpZf1/v7Bx1 ops]
files:
  - {path: /etc/systemd/system, source: units}
  - {path: /var/lib/inventory, folder: true, owner: "ops:adm", mode: "0750"}
  - {path: /etc/motd, link: /usr/local/share/motd}
  - path: /usr/local/share/motd
    url: https://files.example/motd
    sha256: 877e47d2278486cac9f1713ac335874711abf2ca4ec30e93ab339b4a58c252cd
  # These reach the initramfs. It then holds only the drivers that the platform needs.
  - {path: /etc/initramfs-tools/conf.d/small, content: "MODULES=list\n"}
  - {path: /etc/modprobe.d/ipvs.conf, content: "options ip_vs conn_tab_bits=14\n"}
units:
  - {name: inventory.service, enable: true}
  - {name: fstrim.timer, mask: true}
  - name: containerd.service
    dropIns:
      limits: |
        [Service]
        LimitMEMLOCK=infinity
hooks:
  - name: vendor
    inputs: [vendor.conf]
    script: |
      install -D -m 640 -g ops vendor.conf /etc/vendor/agent.conf
      echo "kernel=$KERNEL_VERSION" >>/etc/vendor/agent.conf
runtimes:
  crun: {version: "1.21", url: ../lab/parts/crun/crun}
trustedCAs:
  - |
    -----BEGIN CERTIFICATE-----
    MIIB1DCCAXugAwIBAgIUGzSeMG3oI1hf/nZFMYhl9GpDx1IwCgYIKoZIzj0EAwIw
    PzELMAkGA1UEBhMCREUxFjAUBgNVBAoMDUV4YW1wbGUgIENvcnAxGDAWBgNVBAMM
    D0V4YW1wbGUgUm9vdCBDQTAgFw0yNjEyMzExMjA0MDlaGA8yMTI2MTIwNzEyMDQw
    OVowPzELMAkGA1UEBhMCREUxFjAUBgNVBAoMDUV4YW1wbGUgIENvcnAxGDAWBgNV
    BAMMD0V4YW1wbGUgUm9vdCBDQTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABJpu
    YdyDJQI3asYe7vBZkjiI/jsDcc0PeYG5MhwPUHgoVu8yrbOlUgVDufN4UPY+pcxN
    vuiNzVWUlejyTc305uijUzBRMB0GA1UdDgQWBBTJNB+XUOoW5vcXGHUb13zSbAg0
    FDAfBgNVHSMEGDAWgBTJNB+XUOoW5vcXGHUb13zSbAg0FDAPBgNVHRMBAf8EBTAD
    AQH/MAoGCCqGSM49BAMCA0cAMEQCIEesbmMeBNxgXExNXYLKl9UlgJiY1ArPQrHD
    Hl6kk/9UAiAKVEzK3H5BcFJY6DGUZzM1DC87suUbCn5i6nh33VpGiQ==
    -----END CERTIFICATE-----
