// Package checks holds what the agent tells `nodekiln boot` from inside a disk. `verify` reports in the same form.
package checks

import "strings"

// Port names the virtio serial port that carries one Result, as a line of JSON.
const Port = "dev.nodekiln.check"

// Result lists the checks that ran.
type Result struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Check is one outcome.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Add records an outcome. An error takes the place of the detail.
func (r *Result) Add(name, detail string, err error) {
	if err != nil {
		detail = err.Error()
	}
	r.OK = err == nil && (r.OK || len(r.Checks) == 0)
	r.Checks = append(r.Checks, Check{name, err == nil, detail})
}

// Failures lists the checks that failed, in one line.
func (r *Result) Failures() string {
	var failures []string
	for _, check := range r.Checks {
		if !check.OK {
			failures = append(failures, check.Name+": "+check.Detail)
		}
	}
	return strings.Join(failures, " | ")
}
