package fakenode

import (
	"cmp"
	"fmt"

	"github.com/google/nftables"

	"github.com/nodekiln/nodekiln/agent/internal/system/network"
)

// Table is one of nftables'. It filters no packet.
type Table struct {
	*nftables.Table

	// Rules holds them by their chain's name.
	Rules map[string][]*nftables.Rule
}

func keyOf(t *nftables.Table) string { return fmt.Sprint(t.Family, " ", t.Name) }

type transaction struct {
	*Network

	changes []func()
}

// Filter begins a transaction.
func (w *Network) Filter() network.Filter { return &transaction{Network: w} }

func (t *transaction) ListTables() (tables []*nftables.Table, _ error) {
	t.node.Do(func() {
		for _, table := range t.Tables {
			tables = append(tables, table.Table)
		}
	})
	return tables, nil
}

func (t *transaction) GetRules(table *nftables.Table, chain *nftables.Chain) (rules []*nftables.Rule, _ error) {
	t.node.Do(func() { rules = cmp.Or(t.Tables[keyOf(table)], &Table{}).Rules[chain.Name] })
	return rules, nil
}

func (t *transaction) AddTable(table *nftables.Table) *nftables.Table {
	t.changes = append(t.changes, func() {
		t.Tables[keyOf(table)] = cmp.Or(t.Tables[keyOf(table)], &Table{Table: table, Rules: map[string][]*nftables.Rule{}})
	})
	return table
}

func (t *transaction) DelTable(table *nftables.Table) {
	t.changes = append(t.changes, func() { delete(t.Tables, keyOf(table)) })
}

func (t *transaction) AddChain(chain *nftables.Chain) *nftables.Chain { return chain }

func (t *transaction) AddRule(rule *nftables.Rule) *nftables.Rule {
	t.changes = append(t.changes, func() {
		rules := t.Tables[keyOf(rule.Table)].Rules
		rules[rule.Chain.Name] = append(rules[rule.Chain.Name], rule)
	})
	return rule
}

func (t *transaction) Flush() error {
	t.node.Do(func() {
		for _, change := range t.changes {
			change()
		}
	})
	return nil
}
