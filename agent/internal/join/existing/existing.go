// Package existing is the join method of a node that another tool has joined.
package existing

import (
	"context"
	"errors"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

// Method cannot get a certificate: the tool that joined the node has, and its kubelet renews that.
type Method struct{}

// Request is called only once that certificate is no longer valid.
func (Method) Request(context.Context, *machine.Machine, *api.NodeConfig, string) (join.Credential, error) {
	return join.Credential{}, errors.New("the kubelet's certificate has expired or is lost; renew it with the tool that joined this node")
}
