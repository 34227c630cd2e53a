package guard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// installFilter replaces our tables in one transaction, and touches no other.
func installFilter(m *machine.Machine, links []link) error {
	entries := entryChains(links)
	found, errFound := readChains(m, tableName, chains)
	marking, errMarking := readChains(m, tableName, entries)
	if err := errors.Join(errFound, errMarking); err != nil || found.hasRules(rules(links, chains[0])) && marking.hasRules(markRules()) {
		return err
	}
	conn := m.Network.Filter()
	for _, table := range found.tables {
		conn.DelTable(conn.AddTable(table)) // added first, so that the delete cannot fail
	}
	replaceTable(conn, inetTable)
	replaceTable(conn, bridgeTable)
	for i, c := range chains {
		list := rules(links, c)
		// The count goes on across a change of uplinks.
		for _, e := range list[len(list)-1].exprs {
			if counter, ok := e.(*expr.Counter); ok && i == 0 {
				counter.Packets = found.dropped
			}
		}
		addChain(conn, c, list)
	}
	if entries != nil {
		replaceTable(conn, netdevTable)
	}
	for _, c := range entries {
		addChain(conn, c, markRules())
	}
	return m.Do("installed the nftables tables "+tableName, conn.Flush)
}

// Status is what the kernel says of the guard.
type Status struct {
	api.GuardStatus

	// Dropped counts packets since the boot, or since someone removed the rules.
	Dropped uint64 `json:"dropped"`
}

// maxReported is how many uplinks a KilnNode holds.
const maxReported = 64

// Observe reads the filter back. It changes nothing.
func Observe(m *machine.Machine, policy api.GuardPolicy) (Status, error) {
	found, err := readChains(m, tableName, chains)
	if err != nil {
		return Status{}, fmt.Errorf("reading the packet filter: %w; run as root", err)
	}
	status := Status{api.GuardStatus{Policy: policy, State: api.GuardActive, Dropped: int64(found.dropped)}, found.dropped}
	var uplinks []link
	for _, comment := range found.comments[0] {
		var attrs netlink.LinkAttrs
		if _, err := fmt.Sscanf(comment, uplinkComment, &attrs.Index, &attrs.Name); err == nil {
			uplinks = append(uplinks,
				link{Link: &netlink.Device{LinkAttrs: attrs}, uplink: true, shared: strings.HasSuffix(comment, sharedComment)})
			status.Uplinks = append(status.Uplinks, attrs.Name)
		}
	}
	status.Uplinks = status.Uplinks[:min(len(status.Uplinks), maxReported)]
	switch {
	case found.hasRules(rules(uplinks, chains[0])):
	case policy == api.GuardUnmanaged:
		status.State = api.GuardOff
	default:
		status.State = api.GuardFailed
	}
	return status, nil
}
