package cluster

// The annotations of a Node that nodekiln writes.
const (
	// ScaleDownKey keeps the cluster autoscaler from removing a Node.
	ScaleDownKey = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

	// CordonMark and ScaleDownMark are each set in the same write as what they mark. The claim in the
	// KilnNode comes earlier, so it alone cannot tell our cordon from one that someone set in between.
	CordonMark    = "nodekiln.dev/cordoned"
	ScaleDownMark = "nodekiln.dev/scale-down-disabled"

	// ManagedKey is "false" once no controller looks after a Node, and "true" once one does again.
	// Unlike an order, it still reaches an agent that was off at the time.
	ManagedKey = "nodekiln.dev/managed"
)
