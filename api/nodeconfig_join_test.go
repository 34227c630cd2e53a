package api_test

import (
	"strings"
	"testing"
)

func TestAFieldThatAJoinMethodWouldIgnoreIsRefused(t *testing.T) {
	const head = "apiVersion: nodekiln.dev/v1\nkind: NodeConfig\n"
	for text, want := range map[string]string{
		"cluster: {from: kops}":                                    "cluster.from",
		"cluster: {from: kubeadm, server: 'https://a'}":            "cluster.server",
		"cluster: {from: kubeadm}\ntaints: ['a:NoSchedule']":       "taints",
		"cluster: {from: Kubeadm}\npool: web":                      "pool",
		"cluster: {from: kubeadm}\nstorage: {localNVMe: true}":     "storage",
		"cluster: {from: nodeadm}\ncloud: azure":                   "cloud",
		"cluster: {from: nodeadm}\nname: a":                        "name",
		"cluster: {from: nodeadm, eks: {name: a}}":                 "cluster.eks.name",
		"cluster: {from: nodeadm, token: abcdef.0123456789abcdef}": "cluster.token",
		"cluster: {from: nodeadm}\nstorage: {optional: true}":      "storage.optional",

		"cluster: {server: 'https://a', eks: {name: 'arn:aws:eks:a', serviceCIDR: 10.0.0.1/16}}": "cluster.eks.name " +
			"cluster.eks.serviceCIDR cluster.ca",
	} {
		var fields []string
		for _, p := range problems(t, head+text) {
			fields = append(fields, p.Field)
		}
		equal(t, strings.Join(fields, " "), want)
	}
}
