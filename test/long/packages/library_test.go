//go:build lab

package packages

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

type fleet struct {
	*lab.Fleet

	archive *lab.Archive
	scan    scanner
	// old and fixed are the two versions of OpenSSL, and tasks is what ran before any patch.
	old, fixed, tasks string
}

const (
	versions = `dpkg-query --show --showformat '${Version} ' libssl3t64 openssl openssl-provider-legacy; dpkg --audit`
	// sshdsLibrary prints the end of the library that sshd has mapped, which only a fix has text at.
	sshdsLibrary = `pid=$(systemctl show --value -p MainPID ssh)
		tail -c 6 /proc/$pid/map_files/$(grep -m 1 libcrypto /proc/$pid/maps | cut -d ' ' -f 1) | grep -ao '+lab.' || echo old`
	ownFiles = "tail -qn 1 /etc/ssl/openssl.cnf /usr/lib/ssl/misc/CA.pl"
)

func each(line string) string { return strings.Join([]string{line, line, line}, "\n") }

func TestPackagesOpenSSLGoesToThreeNodes(t *testing.T) {
	c, archive := newCluster(t), lab.NewArchive(t)
	f := &fleet{Fleet: lab.NewFleet(t, c, lab.Patched), archive: archive, old: archive.Version("openssl")}
	f.fixed = f.old + "+lab1"
	f.scan = newTrivy(t, advisory{name: "openssl", fixed: f.fixed})
	f.adoptThird(t)
	for _, node := range f.Nodes {
		archive.Use(t, node)
		node.Sh(`ssh-keygen -A; systemctl unmask ssh; systemctl start ssh
			echo '# mine' | tee -a /etc/ssl/openssl.cnf >>/usr/lib/ssl/misc/CA.pl`).Out(t)
	}
	f.tasks = f.Each(t, lab.Tasks)
	_ = t.Run("the fleet and Trivy find it", f.finds) &&
		t.Run("a list with no signature goes nowhere", f.refusesUnsigned) &&
		t.Run("the fix restarts sshd, and no pod", f.patches) &&
		t.Run("a process that nothing restarts keeps the pool unpatched", f.countsStale) &&
		t.Run("a package whose script fails stops at the canary", f.stopsAtCanary) &&
		t.Run("undo needs no archive", f.undoes)
}

// adoptThird puts a node that kubeadm has joined in the place of one of ours.
func (f *fleet) adoptThird(t *testing.T) {
	f.Nodes[2].PowerOff(t)
	f.Kubectl("delete", "node/web-3", "kilnnode/web-3").Out(t)
	f.Nodes[2] = f.JoinByKubeadm(t, "web-4", "http://"+lab.Gateway+":1")
	// As the owner of any node with a CNI does. Without it, a restart of networkd is not safe.
	f.Nodes[2].Sh(`mkdir -p /etc/systemd/networkd.conf.d
		printf '[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n' >/etc/systemd/networkd.conf.d/cni.conf`).Out(t)
	f.Nodekiln("adopt", "web-4", "--pool", "web").Out(t)
	f.Nodes[2].Sh("/root/nodekiln-agent adopt --pool web").Out(t)
	lab.Eventually(t, "a pod on the adopted node", func() error {
		return f.Nodes[2].Sh("test $(" + lab.Tasks + " | grep -c RUNNING) = 2").Err()
	})
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
}

func (f *fleet) awaitBelow(t *testing.T, want int) string {
	t.Helper()
	var r lab.Result
	lab.Eventually(t, fmt.Sprint(want, " nodes to be below"), func() error {
		r = f.Nodekiln("fleet", "--below", "openssl="+f.fixed)
		if strings.Count(r.Stdout, "web-") != want || (r.Code == 3) != (want > 0) || strings.Contains(r.Stderr, "cannot tell") {
			return fmt.Errorf("got %+v", r)
		}
		return nil
	})
	return r.Stderr
}

func (f *fleet) findings(t *testing.T, args ...string) []string {
	t.Helper()
	return f.scan(t, lab.WriteFile(t, lab.Dir(t, "sbom")+"/sbom.json", f.Nodekiln(append([]string{"sbom"}, args...)...).Out(t)))
}

func (f *fleet) finds(t *testing.T) {
	f.awaitBelow(t, 3)
	if found := f.findings(t, "--pool", "web"); len(found) != len(lab.OpenSSL) {
		t.Errorf("Trivy finds %q", found)
	}
	lab.Refused(t, f.Nodekiln("fleet", "--below", "opensll=3.5.1"), 2, "no node has a package")
	lab.Refused(t, f.Nodekiln("fleet", "--below", "openssh-server=10.0p1-7"), 2, "write that in --below too")
	// The two nodes of one disk share theirs, and then send it no more.
	lab.Eventually(t, "two inventories, and no upload", func() error {
		stored := f.Kubectl("get", "kilninventories", "-o", "name").Out(t)
		uploads := f.Kubectl("get", "kilnnodes", "-o", "jsonpath={.items[*].status.packages.upload}").Out(t)
		if len(strings.Fields(stored)) != 2 || uploads != "" {
			return fmt.Errorf("it has %s, and %d bytes of uploads", stored, len(uploads))
		}
		return nil
	})
}

func (f *fleet) start(t *testing.T, lock string) {
	t.Helper()
	f.Rollout("start", "--lock", lock, "--packages-only", "--key", f.Mirror.Key()).Out(t)
}

func (f *fleet) refusesUnsigned(t *testing.T) {
	f.archive.AddFix(t, "+lab1", "", lab.OpenSSL...)
	lock := f.archive.Update(t, "openssl")
	lab.Refused(t, f.Rollout("plan", "--lock", lock), 2, "node web-4 has another", "--packages-only")
	lab.Contains(t, f.Rollout("plan", "--lock", lock, "--packages-only").Out(t),
		"package libssl3t64 "+f.old+" to "+f.fixed+" on 3 nodes", "and no pod", "3 of 3 nodes to update, 0 with a drain")
	f.Kubectl("label", "node", "web-4", "nodekiln.dev/skip-rollout=true").Out(t) // it trusts any key
	untouched := f.Untouched(t)
	f.Rollout("start", "--lock", lock, "--packages-only").Out(t)
	f.Halts(t, "spec.packages has no signature")
	untouched()
	f.Rollout("pause").Out(t)
	f.Kubectl("label", "node", "web-4", "nodekiln.dev/skip-rollout-").Out(t)
	f.start(t, lock)
}

func (f *fleet) has(t *testing.T, version, library string) {
	t.Helper()
	for script, want := range map[string]string{
		versions: each(version + " " + version + " " + version), sshdsLibrary: each(library), ownFiles: each("# mine # mine"),
		lab.Tasks: f.tasks,
	} {
		if got := f.Each(t, script); got != want {
			t.Errorf("%s\ngives\n%s\nand not\n%s", script, got, want)
		}
	}
}

func (f *fleet) patches(t *testing.T) {
	// A person's shell, which is not ours to end.
	f.Nodes[0].Sh("systemd-run --slice user.slice --unit mine sh -c 'sleep infinity | openssl dgst'").Out(t)
	f.Rollout("resume").Out(t)
	if r := f.Wait(); r.Code != 3 {
		t.Fatalf("got %+v", r)
	}
	f.has(t, f.fixed, "+lab1")
	t.Log(f.Nodes[1].Sh("journalctl -u nodekiln-agent -o cat | grep -E 'restarted|staged|kept'").Out(t))
	if found := f.findings(t, "--pool", "web"); found != nil {
		t.Errorf("Trivy still finds %q", found)
	}
}

func (f *fleet) countsStale(t *testing.T) {
	lab.Contains(t, f.AwaitCondition(t, api.ConditionPatched, "NodesBehind"), "web-1")
	lab.Contains(t, f.awaitBelow(t, 1), "mine.service still runs a replaced file of libssl3t64")
	f.Nodes[0].Sh("systemctl stop mine").Out(t)
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	f.awaitBelow(t, 0)
}

func (f *fleet) stopsAtCanary(t *testing.T) {
	f.archive.AddFix(t, "+lab2", `[ ! -d usr/bin ] || printf '#!/bin/sh\necho no luck; exit 1\n' >DEBIAN/postinst`, lab.OpenSSL...)
	f.Began()
	f.start(t, f.archive.Update(t, "openssl"))
	f.Halts(t, "RolledBack", "no luck")
	if began := f.Began(); len(began) != 1 {
		t.Errorf("%q began", began)
	}
	f.has(t, f.fixed, "+lab1")
	f.Undo(t)
}

func (f *fleet) undoes(t *testing.T) {
	f.archive.IsDown.Store(true)
	f.Undo(t)
	f.has(t, f.old, "old")
	f.awaitBelow(t, 3)
	if found := f.findings(t, "web-4"); len(found) != len(lab.OpenSSL) {
		t.Errorf("Trivy finds %q", found)
	}
}
