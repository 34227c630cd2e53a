package cluster

// The annotations of a Node that nodekiln reads and writes.
const (
	// ScaleDownKey keeps the cluster autoscaler from removing a Node.
	ScaleDownKey = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

	// CordonMark and ScaleDownMark are each set in the same write as what they mark. A cordon is also claimed in
	// the KilnNode, since a node can forge a mark. That comes earlier, so it alone cannot tell our cordon from one set in between.
	CordonMark    = "nodekiln.dev/cordoned"
	ScaleDownMark = "nodekiln.dev/scale-down-disabled"

	// KeepCordonKey is set by an administrator, who then takes over our cordon. It is removed when that happens.
	KeepCordonKey = "nodekiln.dev/keep-cordon"

	// ManagedKey is "false" once no controller looks after a Node, and "true" once one does again.
	// Unlike an order, it still reaches an agent that was off at the time.
	ManagedKey = "nodekiln.dev/managed"
)

// KeepsCordon reports whether a Node's annotations ask for our cordon to stay.
func KeepsCordon(annotations map[string]string) bool {
	value, set := annotations[KeepCordonKey]
	return set && value != "false"
}
