package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/agent/internal/cloud/aws"
	"github.com/nodekiln/nodekiln/agent/internal/cloud/metadata"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/internal/checks"
)

const dnsPatience = 3 * time.Second

// dns tries the API server's name as the node resolves it, and each server that pods inherit.
func (d *doctor) dns(ctx context.Context) {
	server, _ := url.Parse(d.config.Cluster.Server) // it was validated
	if _, err := netip.ParseAddr(server.Hostname()); err != nil {
		d.addOutcome("dns", server.Hostname()+" resolves",
			lookUp(ctx, net.DefaultResolver, server.Hostname(), "; check /etc/resolv.conf, or put an address in cluster.server"))
	}
	if j, err := journal.Open(d.machine); err == nil && j.Member != nil && d.setup.LacksDNS(j, d.config) {
		d.add("dns", checks.Warning, "the cluster shows this node no kubelet-config, so pods cannot look up Services; set cluster.dns")
	}
	file, err := host.Resolver(d.machine)
	if set := d.config.Kubelet["resolvConf"]; set != nil {
		err = json.Unmarshal(set, &file)
	}
	if err != nil {
		d.add("dns", checks.Fault, err.Error())
		return
	}
	text, _ := d.machine.ReadFile(file) // it then names no server
	servers := host.Nameservers(string(text))
	if servers == nil {
		d.add("dns", checks.Warning, "pods inherit "+file+", which names no server; give the machine one, or set kubelet.resolvConf")
	}
	for _, address := range servers {
		resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return d.machine.Network.Dial(ctx, network, netip.AddrPortFrom(address, 53).String())
		}}
		// No such name exists, and to say so is an answer.
		if failure, _ := errors.AsType[*net.DNSError](lookUp(ctx, resolver, "nodekiln.invalid.", "")); failure == nil ||
			failure.IsNotFound {
			d.add("dns", checks.OK, fmt.Sprintf("%s, which pods inherit from %s, answers", address, file))
		} else {
			d.add("dns", checks.Warning,
				fmt.Sprintf("%s, which pods inherit from %s, does not answer; check that server and the network", address, file))
		}
	}
}

func lookUp(ctx context.Context, resolver *net.Resolver, name, remedy string) error {
	ctx, cancel := context.WithTimeout(ctx, dnsPatience)
	defer cancel()
	if _, err := resolver.LookupHost(ctx, name); err != nil {
		return fmt.Errorf("%w%s", err, remedy)
	}
	return nil
}

func (d *doctor) clock(ctx context.Context) {
	now, err := kube.ServerTime(ctx, d.machine.Cluster, d.config.Cluster.Server)
	state, _ := unix.Adjtimex(&unix.Timex{}) // with no mode it only reads
	switch {
	case err != nil:
		d.add("clock", checks.Warning, "there is no API server to compare it with; see the check api")
		d.add("api", checks.Fault, err.Error()+"; check cluster.server and the network")
	case kube.Skew(d.machine.Clock, now) != "":
		d.add("clock", checks.Fault, kube.Skew(d.machine.Clock, now)+"; check the time service")
	case state == unix.TIME_ERROR:
		d.add("clock", checks.Warning, "within a minute of the API server's, but not synchronized; check the time service")
	default:
		d.add("clock", checks.OK, "synchronized, and within a minute of the API server's")
	}
}

// credential reports whether the node has one.
func (d *doctor) credential(ctx context.Context) bool {
	if eks := d.config.Cluster.EKS; eks != nil {
		token, err := aws.SignForEKS(ctx, metadata.Briefly(d.machine, d.config), eks.Name)
		d.addOutcome("credential", "it signs tokens for "+eks.Name+" as the role "+token.Role, err)
		return err == nil && join.Name(d.machine) != ""
	}
	held, err := join.Certificate(d.machine)
	if held == nil {
		d.addOutcome("certificate", "",
			cmp.Or(err, errors.New("the node has none, or it has expired; run `nodekiln-agent up` with a valid token")))
		return false
	}
	d.add("certificate", checks.OK, held.Subject.CommonName+", until "+held.NotAfter.UTC().Format(time.RFC3339))
	if pair, _ := d.machine.ReadFile(kube.CredentialFile); !join.FromFirstCA(d.machine, pair) {
		d.add("certificate", checks.Warning, "it is not from the first CA of the node's bundle; "+
			"if that is a new one, have the cluster sign with it, and run `nodekiln-agent up`")
	}
	return true
}

// pool tells of a node that EKS or kubeadm has admitted.
func (d *doctor) pool() {
	j, err := journal.Open(d.machine)
	if err != nil || !j.Member.Enrols() || j.Member.Left {
		return
	}
	switch member := j.Member; {
	case member.Enrolled == "":
		d.add("pool", checks.Warning, "no pool has taken this node, so no rollout reaches it: "+cmp.Or(member.NoPool, "it has yet to ask"))
	case member.Pool != "" && member.Pool != member.Enrolled:
		d.add("pool", checks.Warning,
			"the NodeConfig names pool "+member.Pool+", and the machine is a member of "+member.Enrolled+"; correct one of the two")
	default:
		d.add("pool", checks.OK, member.Enrolled+" has taken this node")
	}
}

// membership asks for the Node with the node's own credential.
func (d *doctor) membership(ctx context.Context) {
	if !d.credential(ctx) || slices.ContainsFunc(d.Checks, func(c checks.Check) bool { return c.Name == "api" }) {
		return
	}
	var node *corev1.Node
	client, err := d.machine.AsNode(d.config.Cluster.Server)
	if err == nil {
		node, err = kube.Get[corev1.Node](ctx, client, kube.Nodes+"/"+join.Name(d.machine))
	}
	if err != nil {
		d.add("api", checks.Fault, fmt.Sprintf("reading the Node: %v; run `nodekiln-agent up`", err))
		return
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			d.add("api", checks.Warning, "the Node is not Ready: "+c.Message+"; see the checks below")
			return
		}
	}
	d.add("api", checks.OK, "Node "+node.Name+" is registered")
}
