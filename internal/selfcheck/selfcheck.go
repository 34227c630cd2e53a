// Package selfcheck holds what the agent tells `nodekiln boot` from inside a disk.
package selfcheck

// Port names the virtio serial port that carries one Result, as a line of JSON.
const Port = "dev.nodekiln.check"

// Result lists the checks that ran. They stop at the first failure.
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
