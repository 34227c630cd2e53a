package guard

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/api"
)

// installed is what the kernel holds of our tables.
type installed struct {
	tables []*nftables.Table
	// comments has one list for each of chains.
	comments [][]string
	dropped  uint64
}

func readFilter() (installed, error) {
	conn := &nftables.Conn{}
	tables, err := conn.ListTables()
	if err != nil {
		return installed{}, err
	}
	found := installed{tables: slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != tableName }), comments: make([][]string, len(chains))}
	for i, c := range chains {
		if !slices.ContainsFunc(found.tables, func(t *nftables.Table) bool { return t.Family == c.Table.Family && t.Flags == 0 }) {
			continue // absent, or dormant
		}
		list, err := conn.GetRules(c.Table, c)
		if err != nil {
			return installed{}, err
		}
		for _, r := range list {
			comment, _ := userdata.GetString(r.UserData, userdata.TypeComment)
			found.comments[i] = append(found.comments[i], comment)
			for _, e := range r.Exprs {
				if counter, ok := e.(*expr.Counter); ok {
					found.dropped += counter.Packets
				}
			}
		}
	}
	return found, nil
}

func (f installed) holds(want []rule) bool {
	return !slices.ContainsFunc(f.comments, func(comments []string) bool {
		return !slices.EqualFunc(comments, want, func(comment string, r rule) bool { return comment == r.comment })
	})
}

// installFilter replaces our two tables in one transaction, and touches no other.
func installFilter(m *machine.Machine, links []link) error {
	want := rules(links)
	found, err := readFilter()
	if err != nil || found.holds(want) {
		return err
	}
	// The count goes on across a change of uplinks.
	for _, e := range want[len(want)-1].exprs {
		if counter, ok := e.(*expr.Counter); ok {
			counter.Packets = found.dropped
		}
	}
	conn := &nftables.Conn{}
	for _, table := range []*nftables.Table{inetTable, bridgeTable} {
		conn.DelTable(conn.AddTable(table)) // added first, so that the delete cannot fail
		conn.AddTable(table)
	}
	for _, c := range chains {
		conn.AddChain(c)
		for _, r := range want {
			conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c, Exprs: r.exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, r.comment)})
		}
		want = rules(links)
	}
	return m.Do("installed the nftables tables "+tableName, conn.Flush)
}

func removeFilter(m *machine.Machine) error {
	found, err := readFilter()
	if err == nil && len(found.tables) > 0 {
		conn := &nftables.Conn{}
		for _, table := range found.tables {
			conn.DelTable(table)
		}
		err = m.Do("removed the nftables tables "+tableName, conn.Flush)
	}
	if err != nil {
		return fmt.Errorf("removing the packet filter: %w; run as root", err)
	}
	return nil
}

// Status is what the kernel says of the guard.
type Status struct {
	api.GuardStatus

	// Dropped counts packets since the boot, or since someone removed the rules.
	Dropped uint64 `json:"dropped"`
}

// Observe reads the filter back. It changes nothing.
func Observe(policy api.GuardPolicy) (Status, error) {
	found, err := readFilter()
	if err != nil {
		return Status{}, fmt.Errorf("reading the packet filter: %w; run as root", err)
	}
	status := Status{api.GuardStatus{Policy: policy, State: api.GuardActive, Dropped: int64(found.dropped)}, found.dropped}
	var uplinks []link
	for _, comment := range found.comments[0] {
		var attrs netlink.LinkAttrs
		if _, err := fmt.Sscanf(comment, uplinkComment, &attrs.Index, &attrs.Name); err == nil {
			uplinks = append(uplinks, link{Link: &netlink.Device{LinkAttrs: attrs}, uplink: true})
			status.Uplinks = append(status.Uplinks, attrs.Name)
		}
	}
	switch {
	case found.holds(rules(uplinks)):
	case policy == api.GuardUnmanaged:
		status.State = api.GuardOff
	default:
		status.State = api.GuardFailed
	}
	return status, nil
}
