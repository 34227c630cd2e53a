package nodeadm

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// source stands in place of a file's name in a problem.
const source = "nodeadm's NodeConfig"

// theirNames maps the start of a field of ours to nodeadm's name for it. The first that fits counts.
var theirNames = [][2]string{
	{"cluster.server", "spec.cluster.apiServerEndpoint"}, {"cluster.ca", "spec.cluster.certificateAuthority"},
	{"cluster.eks.name", "spec.cluster.name"}, {"cluster.eks.serviceCIDR", "spec.cluster.cidr"},
	{"kubelet", "spec.kubelet.config"}, {"taints", "spec.kubelet.config.registerWithTaints"},
	{"labels", "spec.kubelet.flags --node-labels"}, {"nodeIPs", "spec.kubelet.flags --node-ip"},
	{"containerd", "spec.containerd"}, {"proxy", "spec.instance.environment.default"},
}

type translation struct {
	from     config
	to       api.NodeConfig
	problems api.Problems
}

// NodeConfig returns the same settings as ours. Its error names each field that the agent cannot honour.
func (in *Input) NodeConfig() (*api.NodeConfig, error) {
	t := &translation{from: in.merged}
	cluster := t.from.Cluster
	t.to = api.NodeConfig{
		TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: "NodeConfig"},
		Cluster:  api.Cluster{Server: cluster.Server, CA: cluster.CA, EKS: &api.EKS{Name: cluster.Name, ServiceCIDR: cluster.CIDR}},
		Labels:   map[string]string{}, Containerd: api.ContainerdSettings{Config: t.from.Containerd.Config},
	}
	t.kubeletConfig()
	t.kubeletFlags()
	t.storage()
	t.environment()
	t.featureGates()
	t.refuseTheRest()
	checked, err := t.check()
	if err == nil && t.problems != nil {
		err = t.problems
	}
	return checked, err
}

func (t *translation) refuse(field, cause, remedy string) {
	t.problems = append(t.problems, api.Problem{File: source, Field: "spec." + field, Cause: cause, Remedy: remedy})
}

// check adds the problems that any NodeConfig may have, under nodeadm's names.
func (t *translation) check() (*api.NodeConfig, error) {
	text, err := spec.Encode(&t.to)
	if err != nil {
		return nil, err
	}
	documents, err := api.Parse(source, bytes.NewReader(text))
	problems, isFaulty := errors.AsType[api.Problems](err)
	for _, p := range problems {
		if i := slices.IndexFunc(theirNames, func(pair [2]string) bool { return strings.HasPrefix(p.Field, pair[0]) }); i >= 0 {
			p.Field = theirNames[i][1] + strings.TrimPrefix(p.Field, theirNames[i][0])
		}
		p.Line = 0 // of a text that no one wrote
		t.problems = append(t.problems, p)
	}
	if isFaulty {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	config, _, err := spec.Pick[*api.NodeConfig](documents)
	return config, err
}

func (t *translation) kubeletConfig() {
	k := merged(t.from.Kubelet.Config, nil)
	if taints := k["registerWithTaints"]; taints != nil && json.Unmarshal(taints, &t.to.Taints) != nil {
		t.refuse("kubelet.config.registerWithTaints", "is no list of taints", "give each a key, a value and an effect")
	}
	for _, name := range []string{"apiVersion", "kind", "registerWithTaints"} {
		delete(k, name)
	}
	if string(k["containerRuntimeEndpoint"]) == `"unix://`+runtimeconfig.Socket+`"` {
		delete(k, "containerRuntimeEndpoint")
	}
	t.to.Kubelet = k
}

func (t *translation) storage() {
	const field = "instance.localStorage."
	s := t.from.Instance.LocalStorage
	switch s.Strategy {
	case "":
		return
	case "RAID0":
		// nodeadm passes over a machine with no such disk, and one of Karpenter's classes serves both kinds.
		t.to.Storage = api.Storage{LocalNVMe: true, Optional: true}
	default:
		t.refuse(field+"strategy", "the agent has no strategy "+s.Strategy, "use RAID0, or set the disks up in a script")
	}
	if s.MountPath != "" && path.Clean(s.MountPath) != "/mnt/k8s-disks" {
		t.refuse(field+"mountPath", "the agent mounts the disks in a place of its own", "remove it")
	}
	if slices.ContainsFunc(s.DisabledMounts, func(name string) bool { return name != "SOCI" }) {
		t.refuse(field+"disabledMounts", "the agent puts both containerd's data and the pods' logs on the disks", "remove it")
	}
}

// environment takes a proxy, which reaches the agent, containerd and the kubelet.
func (t *translation) environment() {
	var proxy api.Proxy
	for _, service := range slices.Sorted(maps.Keys(t.from.Instance.Environment)) {
		variables := t.from.Instance.Environment[service]
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			switch value := variables[name]; service + " " + strings.ToUpper(name) {
			case "default HTTP_PROXY":
				proxy.HTTP = value
			case "default HTTPS_PROXY":
				proxy.HTTPS = value
			case "default NO_PROXY":
				proxy.NoProxy = strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
			default:
				t.refuse("instance.environment."+service+"."+name, "the agent sets only the variables of a proxy, under `default`",
					"set it in a drop-in of that unit, among the Image's files")
			}
		}
	}
	if proxy.HTTP+proxy.HTTPS != "" {
		t.to.Proxy = &proxy
	}
}

func (t *translation) featureGates() {
	for _, gate := range slices.Sorted(maps.Keys(t.from.FeatureGates)) {
		if isOn := t.from.FeatureGates[gate]; gate == "InstanceIdNodeName" {
			t.to.Cluster.EKS.InstanceIDNodeName = isOn
		} else if isOn {
			t.refuse("featureGates."+gate, "the agent has no such feature", "remove it")
		}
	}
}

func (t *translation) refuseTheRest() {
	c := t.from
	if c.Cluster.EnableOutpost != nil && *c.Cluster.EnableOutpost {
		t.refuse("cluster.enableOutpost", "the agent cannot join a local cluster on an Outpost", "use Amazon's own image there")
	}
	if c.Kubelet.MaxPodsExpression != "" {
		t.refuse("kubelet.maxPodsExpression", "the agent evaluates no CEL", "set maxPods and kubeReserved under spec.kubelet.config")
	}
	if len(c.Containerd.BaseRuntimeSpec) > 0 {
		t.refuse("containerd.baseRuntimeSpec", "the agent has no base spec to merge it into",
			"put a whole spec among the Image's files, and name it as base_runtime_spec in spec.containerd.config")
	}
	if network := c.Instance.Network; len(network.Nameservers)+len(network.Domains) > 0 {
		t.refuse("instance.network", "the agent does not set up the host's resolver",
			"use the VPC's DHCP options, or a file under /etc/systemd/resolved.conf.d among the Image's files")
	}
}
