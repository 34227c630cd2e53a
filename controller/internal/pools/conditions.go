package pools

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/api"
)

// WhyClosed says why a pool admits no node, as a false Ready condition, or returns nil.
func WhyClosed(pool *api.KilnPool) *metav1.Condition {
	problems := pool.Validate()
	if len(problems) == 0 {
		return nil
	}
	p := problems[0]
	return &metav1.Condition{
		Type: api.ConditionReady, Status: metav1.ConditionFalse, Reason: "Invalid",
		Message: fmt.Sprintf("%.400s: %s; %s", p.Field, p.Cause, p.Remedy),
	}
}

func ready(pool *api.KilnPool) metav1.Condition {
	if closed := WhyClosed(pool); closed != nil {
		return *closed
	}
	message := "the pool's tokens admit nodes"
	if pool.Spec.Members != nil {
		message = "the pool takes the machines that prove to be its members"
	}
	return metav1.Condition{Type: api.ConditionReady, Status: metav1.ConditionTrue, Reason: "Admitting", Message: message}
}
