// Nodekiln-agent turns a machine into a Kubernetes node.
package main

import (
	"os"

	"github.com/nodekiln/nodekiln/agent"
)

func main() { os.Exit(agent.Main()) }
