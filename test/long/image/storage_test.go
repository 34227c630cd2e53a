//go:build lab

package image

import (
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// storagePackages each make an id or a key when they are installed, or bring one that does.
var storagePackages = []string{
	"open-iscsi", "nfs-common", "multipath-tools", "nvme-cli", "cryptsetup", "dmsetup", "dkms", "linux-headers-cloud-amd64",
	"bbswitch-dkms", "ssl-cert", "zfsutils-linux",
}

const machineIDs = `systemctl is-system-running --wait >/dev/null || true; systemctl is-active nodekiln-identity >/dev/null
	grep ^InitiatorName=iqn /etc/iscsi/initiatorname.iscsi; grep ^nqn /etc/nvme/hostnqn; cat /etc/nvme/hostid; test -s /etc/hostid; hostid
	for key in /var/lib/dkms/mok.key /etc/ssl/private/ssl-cert-snakeoil.key; do openssl pkey -in $key -noout; sha256sum $key; done`

func TestStoragePackagesShareNoIdentity(t *testing.T) {
	p := lab.NewProject(t, func(image *api.Image) {
		image.Packages = storagePackages
		image.Repositories = []api.Repository{{Name: "contrib", Components: []string{"contrib"}}}
	})
	disk := p.Build(t)
	again := p.Offline("build", "image.yaml", "--out", "again")
	again.Env = append(again.Env, "NODEKILN_CACHE="+lab.ColdCache(t))
	lab.Finish(again).Out(t)
	if second := lab.Disk(p.Path("again/qemu-amd64")); lab.Run("cmp", disk.File(), second.File()).Code != 0 {
		t.Errorf("two builds differ:\n%s", lab.Run("diff", "-rq", "--no-dereference", disk.Mount(t), second.Mount(t)).Stdout)
	}

	one := lab.NewVM(t, disk, "one", lab.Config(lab.NoCluster, ""), lab.Idle)
	two := lab.NewVM(t, disk, "two", lab.Config(lab.NoCluster, ""), lab.Idle)
	one.AwaitLogin(t)
	two.AwaitLogin(t)
	ids, others := one.Sh(machineIDs).Out(t), two.Sh(machineIDs).Out(t)
	if strings.Count(ids, "\n") != 5 {
		t.Errorf("want six ids, got:\n%s", ids)
	}
	for id := range strings.SplitSeq(ids, "\n") {
		if strings.Contains(others, id) {
			t.Errorf("both machines have %s", id)
		}
	}
	lab.Contains(t, one.Sh("systemctl restart nodekiln-identity iscsid; dkms status; ! journalctl -b _PID=1 | grep 'ordering cycle';"+
		machineIDs).Out(t), "bbswitch", "installed", ids)
}

func TestSecretThatNoNodeCanMakeFailsTheBuildUnlessItIsAllowed(t *testing.T) {
	const key = "/etc/munge/munge.key"
	p := lab.NewProject(t, func(image *api.Image) { image.Packages = []string{"munge"} })
	if r := lab.Finish(p.Online("build", "image.yaml", "--out", "out")); r.Code != 3 ||
		!strings.Contains(r.Stderr, key+" is a random secret; ") {
		t.Errorf("got %+v", r)
	}
	p.Edit(t, func(image *api.Image) { image.AllowShared = []string{key} })
	p.Build(t)
	lab.Contains(t, lab.Finish(p.Offline("verify", "out/qemu-amd64")).Out(t), "ok  generated")
}
