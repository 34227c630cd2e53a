// Package checks holds the result of doctor, preflight, verify and the self-check.
package checks

import "strings"

// Level is how a check came out.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	// Unknown says that the check could not be made.
	Unknown Level = "unknown"
	Fault   Level = "fault"
)

// Check is one finding. Unless it is OK, its detail ends with the remedy.
type Check struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
}

// Result lists the checks that ran. It is OK if there are some, and none found a fault.
type Result struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Add records a finding.
func (r *Result) Add(name string, level Level, detail string) {
	r.OK = level != Fault && (r.OK || len(r.Checks) == 0)
	r.Checks = append(r.Checks, Check{Name: name, Level: level, Detail: detail})
}

// AddOutcome records a check that either passes or fails. An error takes the place of the detail.
func (r *Result) AddOutcome(name, detail string, fault error) {
	if fault != nil {
		r.Add(name, Fault, fault.Error())
	} else {
		r.Add(name, OK, detail)
	}
}

// Faults lists the checks that failed, in one line.
func (r *Result) Faults() string {
	var faults []string
	for _, check := range r.Checks {
		if check.Level == Fault {
			faults = append(faults, check.Name+": "+check.Detail)
		}
	}
	return strings.Join(faults, " | ")
}
