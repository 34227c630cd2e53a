package runtimeconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// get returns nil if there is nothing at the path.
func get(t table, path ...string) any {
	if len(path) == 1 {
		return t[path[0]]
	}
	inner, _ := t[path[0]].(table)
	return get(inner, path[1:]...)
}

func set(t table, path []string, value any) {
	for _, name := range path[:len(path)-1] {
		inner, isTable := t[name].(table)
		if !isTable {
			inner = table{}
			t[name] = inner
		}
		t = inner
	}
	t[path[len(path)-1]] = value
}

// entry is a value that is no table.
type entry struct {
	path  []string
	value any
}

func entries(t table, at ...string) (found []entry) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		path := append(slices.Clone(at), name)
		if inner, isTable := t[name].(table); isTable {
			found = append(found, entries(inner, path...)...)
		} else {
			found = append(found, entry{path, t[name]})
		}
	}
	return found
}

func overlay(under, over table) {
	for _, e := range entries(over) {
		set(under, e.path, e.value)
	}
}

// merge adds to config, and returns the path of the first key that would change one of its values.
func merge(config, more table) []string {
	for _, key := range slices.Sorted(maps.Keys(more)) {
		ours, isTable := config[key].(table)
		theirs, alsoTable := more[key].(table)
		switch {
		case isTable && alsoTable:
			if path := merge(ours, theirs); path != nil {
				return append([]string{key}, path...)
			}
		case config[key] == nil:
			config[key] = more[key]
		case fmt.Sprint(config[key]) != fmt.Sprint(more[key]):
			return []string{key}
		}
	}
	return nil
}

// describe writes a path as TOML does.
func describe(path []string) string {
	words := slices.Clone(path)
	for i, word := range words {
		if strings.Contains(word, ".") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, ".")
}
