//go:build lab

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const (
	azureGroup = "/subscriptions/" + fakecloud.Subscription + "/resourceGroups/Nodes/providers/Microsoft.Compute/"
	members    = `{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: cloud}, spec: {members: {
		aws: [{account: "` + fakecloud.Account + `", role: nodes}], azure: [{subscription: ` + fakecloud.Subscription +
		`, resourceGroup: nodes, scaleSet: web}]}}}`
)

// cloudPool is a cluster with the pool cloud, which has a member on each of the two stand-ins.
type cloudPool struct {
	pool
	*lab.Clouds

	instance       *fakecloud.Instance
	machine        *fakecloud.Machine
	onAWS, onAzure *lab.Container
	metadata       *lab.Metadata
}

func newInstance(id, address string) *fakecloud.Instance {
	return &fakecloud.Instance{
		ID: id, Account: fakecloud.Account, Role: "nodes", Zone: "eu-west-1b", Type: "t3.medium", State: "running", Address: address,
	}
}

func newMachine(set, number string) *fakecloud.Machine {
	return &fakecloud.Machine{
		ID: azureGroup + "virtualMachineScaleSets/" + set + "/virtualMachines/" + number, VMID: set + number,
		ComputerName: set + "00000" + number, Zone: "2", Size: "Standard_D2as_v5",
	}
}

func TestCloudJoin(t *testing.T) {
	p := &cloudPool{pool: pool{Cluster: lab.NewCluster(t)}, Clouds: lab.StartClouds(t)}
	// These are the manual's least permissions. STS asks for none.
	p.AWS.Allowed = []string{"ec2:DescribeInstances", "sts:GetCallerIdentity"}
	p.Azure.Allowed = []string{"Microsoft.Compute/virtualMachines/read", "Microsoft.Network/networkInterfaces/read"}
	p.InstallController(t)
	p.GrantTo(t, p.Cluster)
	p.cp = p.AddControlPlaneNode(t, "cp")
	p.ApplyYAML(t, members).Out(t)
	lab.Contains(t, p.Nodekiln("token", "create", "--pool", "cloud").Stderr, "--ttl 0 is safe")
	p.token = lab.JSON[api.Cluster](t, p.Nodekiln("token", "create", "--pool", "cloud", "--ttl", "0", "-o", "json"))

	p.onAWS, p.onAzure = lab.NewContainer(t, lab.Example(t).Disk(), "one"), lab.NewContainer(t, lab.Example(t).Disk(), "two")
	p.instance, p.machine = newInstance("i-0aaa", p.onAWS.Address), newMachine("Web", "0")
	p.instance.Hostname, p.machine.Address = "IP-"+strings.ReplaceAll(p.onAWS.Address, ".", "-")+".corp.example other.example",
		p.onAzure.Address
	p.metadata = p.Launch(t, p.instance)
	azureConfig := p.Provision(t, p.machine).Config(p.token, "cloud")
	p.AwaitControllers(t, 1)

	_ = t.Run("an outage delays both joins", func(t *testing.T) {
		outage := func(fault func(string) fakecloud.Fault) {
			p.AWS.Do(func() { p.AWS.Fault = fault })
			p.Azure.Do(func() { p.Azure.Fault = fault })
		}
		outage(func(string) fakecloud.Fault { return fakecloud.Fail })
		p.onAWS.Configure(t, p.metadata.Config(p.token, "cloud"))
		p.onAzure.Configure(t, azureConfig)
		lab.Eventually(t, "word of both outages", func() error {
			events := p.Kubectl("get", "events", "--field-selector", "reason=CloudUnavailable").Stdout
			if log := p.Kubectl("logs", "-n", "nodekiln-system", "daemonset/nodekiln-controller").Stdout; !strings.Contains(events,
				"cannot check") ||
				!strings.Contains(log, "STS answers 500") || !strings.Contains(log, "500 InternalServerError") {
				return errors.New(events)
			}
			return nil
		})
		if requests := p.Kubectl("get", "csr").Out(t); strings.Count(requests, "Pending") != 2 || strings.Contains(requests, "Denied") {
			t.Errorf("the requests are:\n%s", requests)
		}
		outage(nil)
		p.AwaitReady(t, p.instance.Name())
		p.AwaitReady(t, "web000000")
	}) &&
		t.Run("each is named, labelled and sized as its cloud has it", p.described) &&
		t.Run("each serves under its own names alone", p.serving) &&
		t.Run("a proof is good for one key, one cluster and ten minutes", p.replayed) &&
		t.Run("one machine gets one name", p.secondName) &&
		t.Run("a reboot needs no metadata", p.rebooted) &&
		t.Run("a shutdown ends pods first", p.shutDown) &&
		t.Run("strangers are refused", p.strangers) &&
		t.Run("a machine that is gone frees its name", p.retired)
}

func (p *cloudPool) described(t *testing.T) {
	for name, want := range map[string]string{
		p.instance.Name(): "aws:///eu-west-1b/i-0aaa eu-west-1 eu-west-1b t3.medium arn:aws:ec2:eu-west-1:111122223333:instance/i-0aaa",

		"web000000": "azure://" + strings.Replace(p.machine.ID, "Nodes", "nodes", 1) + " westeurope westeurope-2 Standard_D2as_v5 " +
			strings.ToLower(p.machine.ID),
	} {
		node, record := p.AwaitReady(t, name), lab.Await(t, p.Cluster, name, "to exist", func(*api.KilnNode) bool { return true })
		if got := strings.Join([]string{node.Spec.ProviderID, node.Labels[corev1.LabelTopologyRegion],
			node.Labels[corev1.LabelTopologyZone],
			node.Labels[corev1.LabelInstanceTypeStable], record.Spec.Identity.Instance}, " "); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		if has, gives := node.Status.Capacity, node.Status.Allocatable; has.Cpu().MilliValue()-gives.Cpu().MilliValue() < 60 ||
			has.Memory().Value()-gives.Memory().Value() < has.Memory().Value()/50 {
			t.Errorf("%s offers %v of %v", name, gives, has)
		}
	}
	secondUpChangesNothing(t, p.onAzure)
}

func (p *cloudPool) serving(t *testing.T) {
	// The administrator's client trusts the cluster's CA alone, and checks the address.
	client, err := rest.HTTPClientFor(p.Admin)
	lab.Must(t, err)
	for _, node := range []*lab.Container{p.onAWS, p.onAzure} {
		lab.Eventually(t, "a trusted kubelet", func() error {
			response, err := client.Get("https://" + node.Address + ":10250/healthz") //nolint:noctx // Eventually bounds it
			if err == nil {
				response.Body.Close()
			}
			return err
		})
	}
	for _, c := range []struct{ node, name, address, want string }{
		{p.instance.Name(), "i-0aaa", p.onAWS.Address, "Approved"},
		{p.instance.Name(), "kubernetes.default.svc", p.onAWS.Address, `Denied: "kubernetes.default.svc" is no name of`},
		{p.instance.Name(), "i-0aaa", lab.Gateway, "Denied: 192.0.2.1 is no address of"},
		{"web000000", "web000000", p.onAWS.Address, "is no address of"},
		{"web000000", p.instance.Name(), p.onAzure.Address, "is no name of"},
	} {
		lab.Contains(t, p.decision(t, p.requestServing(t, c.node, c.name, c.address)), c.want)
	}
	unproven := p.requestServing(t, "cp", "cp", p.cp.Address)
	p.decision(t, p.requestServing(t, "web000000", "web000000", p.onAzure.Address))
	lab.Contains(t, p.Kubectl("get", "csr", unproven).Out(t), "Pending")
}

func (p *cloudPool) rebooted(t *testing.T) {
	p.metadata.Down.Store(true)
	// A container shares the machine's boot id, so the journal must be told of the boot.
	p.onAWS.Sh(`sed -i 's/"boot": "[^"]*"/"boot": "earlier"/' /var/lib/nodekiln/journal.json`).Out(t)
	p.onAWS.PowerCycle(t)
	lab.AwaitUp(t, p.onAWS)
	lab.Contains(t, p.onAWS.Sh("nodekiln-agent status; journalctl -u nodekiln-up").Out(t), p.instance.Name(), "aws:///eu-west-1b/i-0aaa",
		"goes on with what it knew")
	// It stays off, so that both Nodes go quiet while the next tests run.
	p.onAWS.PowerOff(t)
}

func (p *cloudPool) shutDown(t *testing.T) {
	p.RunPod(t, "evicted", "web000000")
	lab.Eventually(t, "the kubelet's inhibitor", func() error { return p.onAzure.Sh("systemd-inhibit --list | grep kubelet").Err() })
	p.onAzure.Sh("systemctl poweroff")
	lab.Await(t, p.Cluster, "evicted", "to be ended by the shutdown", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded && strings.Contains(fmt.Sprint(pod.Status.Conditions), "imminent node shutdown")
	})
}

func (p *cloudPool) strangers(t *testing.T) {
	stranger := lab.NewContainer(t, lab.Example(t).Disk(), "stranger")
	var count int
	instance := func(edit func(*fakecloud.Instance)) *api.NodeConfig {
		count++
		i := newInstance(fmt.Sprint("i-0bb", count), fmt.Sprint("10.0.0.", count))
		edit(i)
		return p.Launch(t, i).Config(p.token, "cloud")
	}
	forged := newMachine("web", "1")
	forged.Signer = fakecloud.NewPKI().Signer("metadata.azure.com", fakecloud.IssuerURL)
	renamed, renamedAzure := instance(func(*fakecloud.Instance) {}), p.Provision(t, newMachine("web", "2")).Config(p.token, "cloud")
	renamed.Name, renamedAzure.Name = p.instance.Name(), "web000007"
	// An exit code of 1 shows that the agent would go on asking.
	for _, c := range []struct {
		config *api.NodeConfig
		code   int
		want   string
	}{
		{lab.ContainerConfig(p.token, "cloud"), 2, "has no proof"},
		{instance(func(i *fakecloud.Instance) { i.Account = "444455556666" }), 2, "444455556666:assumed-role/nodes/"},
		{instance(func(i *fakecloud.Instance) { i.Role = "builders" }), 2, "no instance of a member's account and role"},
		{renamed, 2, "not " + p.instance.Name()},
		{p.Provision(t, newMachine("batch", "0")).Config(p.token, "cloud"), 2, "no member's scale set"},
		{renamedAzure, 2, "is called web000002, not web000007"},
		{p.Provision(t, forged).Config(p.token, "cloud"), 1, "no chain to a public root"},
		{instance(func(i *fakecloud.Instance) { i.Role = "" }), 1, "give it an instance profile"},
	} {
		stranger.WriteConfig(t, "/root/node.yaml", c.config)
		timeout := map[int]string{1: "4s", 2: "3m"}[c.code]
		lab.Eventually(t, c.want, func() error {
			if r := stranger.Sh("nodekiln-agent up --config /root/node.yaml --timeout " + timeout); r.Code != c.code ||
				!strings.Contains(r.Stderr, c.want) {
				return fmt.Errorf("%+v", r)
			}
			return nil
		})
	}
	if records := p.Kubectl("get", "kilnnodes", "-o", "name").Out(t); strings.Count(records, "\n") != 1 {
		t.Errorf("the KilnNodes are:\n%s", records)
	}
}

func (p *cloudPool) retired(t *testing.T) {
	// Both machines are off, and not gone. The instance's successor has its address, and so its name.
	lab.Await(t, p.Cluster, "web000000", "to go quiet", func(n *corev1.Node) bool { return lab.HasTaint(n, corev1.TaintNodeUnreachable) })
	successor := lab.NewContainer(t, lab.Example(t).Disk(), "successor")
	config := p.Launch(t, newInstance("i-0ccc", p.instance.Address)).Config(p.token, "cloud")
	config.ExternalCloudProvider, config.Kubelet["serverTLSBootstrap"] = true, json.RawMessage("false")
	successor.Configure(t, config)
	lab.Eventually(t, "a refusal", func() error {
		return successor.Sh("nodekiln-agent status | grep 'retrying.*belongs to arn:.*i-0aaa'").Err()
	})
	p.AWS.Do(func() { p.instance.State = "terminated" })
	node := lab.Await(t, p.Cluster, p.instance.Name(), "to be the successor's", func(n *corev1.Node) bool {
		return strings.HasSuffix(n.Spec.ProviderID, "/i-0ccc")
	})
	if !lab.HasTaint(node, "node.cloudprovider.kubernetes.io/uninitialized") {
		t.Errorf("it does not wait for the cloud's controller: %s", taints(node))
	}

	p.Kubectl("get", "kilnnode/web000000", "node/web000000").Out(t)
	p.Azure.Do(func() { p.Azure.Machines = nil })
	lab.Eventually(t, "the machine's removal", func() error {
		if left := p.Kubectl("get", "kilnnodes,nodes", "-o", "name").Out(t); strings.Contains(left, "web000000") {
			return errors.New(left)
		}
		return nil
	})
	if logs := p.Kubectl("logs", "-n", "nodekiln-system", "daemonset/nodekiln-controller").Out(t); strings.Contains(logs, "forbidden") {
		t.Errorf("the controller lacks a right:\n%s", logs)
	}
}
