package api

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// placeholderHash is the one in the starter that `nodekiln init` writes.
var placeholderHash = "sha256:" + strings.Repeat("0", 64)

// Unfit lists the values of a valid NodeConfig that no new machine should get. A node that has them already runs on.
func (n *NodeConfig) Unfit(doc Document) (problems Problems) {
	if n.Cluster.CAHash == placeholderHash {
		problems = append(problems, doc.Problem("cluster.caHash", "is the starter's placeholder, so no node could join",
			"fill in `cluster` from what `nodekiln token create` prints"))
	}
	if n.Proxy == nil {
		return problems
	}
	for _, entry := range n.Proxy.Bypassed() {
		if entry != "*" && strings.Contains(strings.TrimPrefix(entry, "*."), "*") {
			problems = append(problems, doc.Problem("proxy.noProxy", fmt.Sprintf("no program on a node reads the * in %q", entry),
				"write a domain as .example, or a range as 10.0.0.0/16"))
		}
	}
	return problems
}

var wildcardAddress = regexp.MustCompile(`^((?:[0-9]{1,3}\.){1,3})\*(?:\.\*){0,2}$`)

// Bypassed is NoProxy as containerd and the kubelet read it. They know 10.0.0.0/16, and not 10.0.*.
func (p *Proxy) Bypassed() []string {
	entries := make([]string, len(p.NoProxy))
	for i, entry := range p.NoProxy {
		entries[i] = entry
		if match := wildcardAddress.FindStringSubmatch(entry); match != nil {
			octets := strings.Count(match[1], ".")
			if prefix, err := netip.ParsePrefix(fmt.Sprintf("%s%s0/%d", match[1], strings.Repeat("0.", 3-octets), 8*octets)); err == nil {
				entries[i] = prefix.String()
			}
		}
	}
	return entries
}
