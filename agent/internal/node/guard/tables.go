package guard

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/network"
)

// installed is what the kernel holds of our tables of one name.
type installed struct {
	tables []*nftables.Table
	// comments has one list for each chain that was asked for.
	comments [][]string
	dropped  uint64
}

func readChains(m *machine.Machine, table string, chains []*nftables.Chain) (installed, error) {
	conn := m.Network.Filter()
	tables, err := conn.ListTables()
	if err != nil {
		return installed{}, err
	}
	found := installed{
		tables:   slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != table }),
		comments: make([][]string, len(chains)),
	}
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

// hasRules reports whether every chain has just these rules.
func (f installed) hasRules(want []rule) bool {
	return !slices.ContainsFunc(f.comments, func(comments []string) bool {
		return !slices.EqualFunc(comments, want, func(comment string, r rule) bool { return comment == r.comment })
	})
}

// replaceTable leaves an empty table. It is added first, so that the delete cannot fail.
func replaceTable(conn network.Filter, table *nftables.Table) {
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
}

func addChain(conn network.Filter, c *nftables.Chain, rules []rule) {
	conn.AddChain(c)
	for _, r := range rules {
		conn.AddRule(&nftables.Rule{
			Table: c.Table, Chain: c, Exprs: r.exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, r.comment),
		})
	}
}

func removeTables(m *machine.Machine, name string) error {
	found, err := readChains(m, name, nil)
	if err == nil && len(found.tables) > 0 {
		conn := m.Network.Filter()
		for _, table := range found.tables {
			conn.DelTable(table)
		}
		err = m.Do("removed the nftables tables "+name, conn.Flush)
	}
	if err != nil {
		return fmt.Errorf("removing the packet filter: %w; run as root", err)
	}
	return nil
}
