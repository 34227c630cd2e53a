//go:build lab

package join

import (
	"encoding/base64"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/spec"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestJoinOnABadDay(t *testing.T) {
	c := lab.NewCluster(t)
	for name, test := range map[string]func(*testing.T, *lab.Cluster, *lab.Container){
		"power-cuts": powerCuts, "full-disk": fullDiskAtBoot, "api-server": absentServer, "resolver": deadResolver,
		"expired-token": expiredToken, "journal": damagedJournal, "two-agents": twoAgents,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := lab.NewContainer(t, lab.Example(t).Disk(), name)
			test(t, c, node)
			lab.AwaitUp(t, node)
			c.RunPod(t, "on-"+name, name)
			lab.Contains(t, node.Sh("nodekiln-agent up --timeout 3m").Out(t), "nothing to change")
			if requests := c.Kubectl("get", "csr", "-o", "jsonpath={.items[*].status.certificate}").Out(t); certificatesOf(t, requests,
				name) != 1 {
				t.Errorf("it got %d certificates", certificatesOf(t, requests, name))
			}
		})
	}
}

func certificatesOf(t *testing.T, encoded, node string) (count int) {
	t.Helper()
	for _, word := range strings.Fields(encoded) {
		text, err := base64.StdEncoding.DecodeString(word)
		lab.Must(t, err)
		certificates, err := cert.ParseCertsPEM(text)
		lab.Must(t, err)
		if certificates[0].Subject.CommonName == "system:node:"+node {
			count++
		}
	}
	return count
}

// powerCuts kills the node as soon as each step has left its first trace. The virtual machine's test also loses what was not synced.
func powerCuts(t *testing.T, c *lab.Cluster, node *lab.Container) {
	const journal = "/var/lib/nodekiln/journal.json"
	text, err := spec.Encode(lab.ContainerConfig(c.Join, ""))
	lab.Must(t, err)
	lab.WriteFile(t, node.Path("/root/node.yaml"), string(text))
	for _, trace := range [][2]string{
		{journal, `"config"`}, {journal, `"host"`}, {journal, `"guard"`}, {"/opt/cni/bin/bridge", "ELF"}, {journal, "containerd.service"},
		{"/var/lib/nodekiln/join.key", "KEY"}, {journal, `"member"`}, {journal, "kubelet.service"}, {journal, `"join"`},
	} {
		node.Sh("systemd-run --no-block sh -c 'sleep 0.3; exec nodekiln-agent up --config /root/node.yaml'").Out(t)
		for start := time.Now(); ; time.Sleep(200 * time.Microsecond) {
			if found, _ := os.ReadFile(node.Path(trace[0])); strings.Contains(string(found), trace[1]) {
				break
			} else if time.Since(start) > 5*time.Minute {
				t.Fatalf("%s never held %s", trace[0], trace[1])
			}
		}
		node.CutPower(t)
		node.PowerCycle(t)
	}
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
}

func fullDiskAtBoot(t *testing.T, c *lab.Cluster, node *lab.Container) {
	const fill = "! cat /dev/zero >/var/lib/nodekiln/filler 2>/dev/null"
	node.Sh("mkdir -p /var/lib/nodekiln; mount -t tmpfs -o size=1m full /var/lib/nodekiln;" + fill).Out(t)
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	lab.AwaitOutput(t, node, "journalctl -u nodekiln-up", "no space left on device; free some, or grow the disk (will retry)")
	node.Sh("rm /var/lib/nodekiln/filler").Out(t)
	lab.AwaitUp(t, node)

	// A node that has joined comes up, though it cannot record a new boot.
	node.Sh(`systemctl stop nodekiln-agent kubelet containerd; sed -i 's/"boot": ".*"/"boot": "earlier"/' /var/lib/nodekiln/journal.json;` +
		fill).Out(t)
	lab.Contains(t, node.Sh("nodekiln-agent up --timeout 1m").Out(t), "started kubelet.service")
	node.Sh("rm /var/lib/nodekiln/filler; nodekiln-agent up").Out(t)
}

func absentServer(t *testing.T, c *lab.Cluster, node *lab.Container) {
	relay := c.NewRelay(t, lab.Gateway, lab.Closing)
	node.Configure(t, lab.ContainerConfig(relay.Join, ""))
	lab.AwaitOutput(t, node, lab.StatusCommand, "retrying", "check cluster.server and the network")
	relay.Set(lab.Silent)
	lab.AwaitOutput(t, node, lab.StatusCommand, "retrying", "imeout")
	// It flaps until the node is through, a little longer up each time.
	for up := 20 * time.Millisecond; strings.Count(node.Sh(lab.StatusCommand).Stdout, " done ") < 6 && up < time.Minute; up += up / 3 {
		relay.Set(lab.Passing)
		time.Sleep(up)
		relay.Set(lab.Closing)
	}
	lab.Contains(t, node.Sh(lab.StatusCommand).Out(t), "before that: ")

	// A boot in a partition starts the kubelet and the daemon all the same.
	node.PowerCycle(t)
	lab.AwaitOutput(t, node, "systemctl is-active kubelet nodekiln-agent | grep -cx active", "2")
	lab.Contains(t, node.Sh("nodekiln-agent doctor").Stdout, "check cluster.server and the network")
	relay.Set(lab.Passing)
}

func deadResolver(t *testing.T, c *lab.Cluster, node *lab.Container) {
	node.Sh("rm /etc/resolv.conf; echo nameserver 192.0.2.2 >/etc/resolv.conf").Out(t)
	config := lab.ContainerConfig(c.Join, "")
	config.Cluster.Server = strings.Replace(c.Join.Server, lab.Gateway, lab.ServerName, 1)
	node.Configure(t, config)
	lab.AwaitOutput(t, node, lab.StatusCommand,
		"the resolver gives no answer for "+lab.ServerName+"; check it, or put an address in cluster.server")
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	lab.AwaitUp(t, node)
	lab.Contains(t, node.Sh("nodekiln-agent doctor").Stdout, "192.0.2.2, which pods inherit from /etc/resolv.conf, does not answer")
}

func expiredToken(t *testing.T, c *lab.Cluster, node *lab.Container) {
	config := lab.ContainerConfig(c.Join, "")
	config.Cluster.Token = lab.Run("kubeadm", "token", "create", "--ttl", "1s", "--kubeconfig", c.Kubeconfig()).Out(t)
	time.Sleep(2 * time.Second)
	node.Configure(t, config)
	lab.AwaitOutput(t, node, "systemctl is-failed nodekiln-up; journalctl -u nodekiln-up", "failed\n",
		"it is wrong or has expired; make a new one")
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
}

func damagedJournal(t *testing.T, c *lab.Cluster, node *lab.Container) {
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	lab.AwaitUp(t, node)
	const damage = "cd /var/lib/nodekiln; truncate -s 50 journal.json; head -c 99 /dev/zero >update.json; : >repairs.json"
	node.Sh("hostname another;" + damage).Out(t)
	lab.AwaitOutput(t, node, "journalctl -u nodekiln-up", "replaced the damaged journal")
	lab.AwaitUp(t, node)
	node.Sh(damage).Out(t)
	node.PowerCycle(t)
}

func twoAgents(t *testing.T, c *lab.Cluster, node *lab.Container) {
	node.Configure(t, lab.ContainerConfig(c.Join, ""))
	node.Sh("nodekiln-agent up --timeout 5m & nodekiln-agent up --timeout 5m; wait $!").Out(t)
	lab.Refused(t, node.Sh("nodekiln-agent run"), 1, "another nodekiln-agent is at work; see `systemctl status nodekiln-agent`")
	if starts := node.Sh("journalctl _PID=1 | grep -c 'Started containerd.service'").Out(t); starts != "1" {
		t.Errorf("containerd started %s times", starts)
	}
}

func TestCertificateExpiresOutOfReach(t *testing.T) {
	t.Parallel() // it mostly waits
	c := lab.NewCluster(t, "--cluster-signing-duration=90s")
	relay := c.NewRelay(t, lab.Gateway, lab.Passing)
	short := c.Join
	short.Token = lab.Run("kubeadm", "token", "create", "--kubeconfig", c.Kubeconfig()).Out(t)
	nodes := map[string]*lab.Container{}
	for name, join := range map[string]api.Cluster{"off": c.Join, "no-token": short, "cut-off": relay.Join} {
		nodes[name] = lab.NewContainer(t, lab.Example(t).Disk(), name)
		nodes[name].Configure(t, lab.ContainerConfig(join, ""))
		lab.AwaitUp(t, nodes[name])
	}
	relay.Set(lab.Closing)
	nodes["off"].PowerOff(t)
	nodes["no-token"].PowerOff(t)
	c.Kubectl("delete", "secret", "-n", "kube-system", "bootstrap-token-"+short.Token[:6]).Out(t)
	time.Sleep(91 * time.Second)

	relay.Set(lab.Passing)
	nodes["off"].PowerCycle(t)
	nodes["no-token"].PowerCycle(t)
	for _, name := range []string{"off", "cut-off"} {
		c.RunPod(t, "on-"+name, name)
	}
	lab.AwaitOutput(t, nodes["no-token"], "systemctl is-failed nodekiln-up; journalctl -u nodekiln-up", "failed\n",
		"the node's certificate has expired or is lost, and the cluster refuses token "+short.Token[:6]+
			": it is wrong or has expired; make a new one")
}

func TestTwoBuildsShareACache(t *testing.T) {
	cache := lab.ColdCache(t)
	projects, results := []lab.Project{lab.LockedProject(t), lab.LockedProject(t)}, make([]lab.Result, 2)
	var builds sync.WaitGroup
	for i, p := range projects {
		cmd := p.Offline("build", "image.yaml", "--out", "out")
		cmd.Env = append(cmd.Env, "NODEKILN_CACHE="+cache)
		builds.Go(func() { results[i] = lab.Finish(cmd) })
	}
	builds.Wait()
	for i, p := range projects {
		results[i].Out(t)
		lab.Run("cmp", p.Disk().File(), lab.Example(t).Disk().File()).Out(t)
	}
	lab.Contains(t, results[0].Stderr+results[1].Stderr, "waiting for another build")
}
