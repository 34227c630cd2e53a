package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/command"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

type diagnosis struct {
	Node string `json:"node"`
	checks.Result
}

func doctorCommand() *cobra.Command {
	var (
		conn    connection
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use: "doctor NODE", Short: "Ask a node's agent what is wrong with it, through the API server", Args: cobra.ExactArgs(1),
		Example: "  nodekiln doctor web-1",
		RunE: func(cmd *cobra.Command, args []string) error {
			kube, err := conn.open()
			if err != nil {
				return err
			}
			result := diagnosis{Node: args[0]}
			if result.Result, err = askDoctor(cmd.Context(), kube, result.Node, timeout); err != nil {
				return err
			}
			err = command.Print(cmd, result, func(w io.Writer) {
				for _, check := range result.Checks {
					printRow(w, string(check.Level), check.Name, check.Detail)
				}
			})
			if err != nil || result.OK {
				return err
			}
			return exit.Report("the node has a fault; each check above ends with its remedy")
		},
	}
	conn.addFlags(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the agent")
	return command.WithOutput(cmd)
}

func askDoctor(ctx context.Context, kube client.Client, name string, timeout time.Duration) (checks.Result, error) {
	node := &corev1.Node{}
	if err := kube.Get(ctx, client.ObjectKey{Name: name}, node); apierrors.IsNotFound(err) {
		return checks.Result{}, exit.Refuse("there is no Node %q; see `kubectl get nodes`", name)
	} else if err != nil {
		return checks.Result{}, clusterError("reading the Node", err)
	}
	// A node with no pool has no KilnNode, and may still answer.
	var record api.KilnNode
	if kube.Get(ctx, client.ObjectKey{Name: name}, &record) == nil && record.Status.Set != "" &&
		!slices.Contains(record.Status.Capabilities, api.CanDiagnose) {
		return checks.Result{}, errors.New("that node's agent cannot be asked; pin a later agent, or run `nodekiln-agent doctor` there")
	}
	id := rand.Text()
	if err := setDoctorRequest(ctx, kube, node, &id); err != nil {
		return checks.Result{}, err
	}
	defer func() {
		// A later caller's request stays. What is left does no harm, and the next request replaces it.
		if node.Annotations[cluster.DoctorRequestKey] == id {
			_ = setDoctorRequest(context.WithoutCancel(ctx), kube, node, nil)
		}
	}()
	var answer cluster.DoctorAnswer
	err := retry.Poll(ctx, retry.RealClock, retry.Every(500*time.Millisecond), timeout, func() (found bool, err error) {
		node = &corev1.Node{}
		if err := kube.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
			return false, clusterError("reading the Node", err)
		}
		if node.Annotations[cluster.DoctorRequestKey] == "" { // another caller has cleaned up
			id = rand.Text()
			return false, setDoctorRequest(ctx, kube, node, &id)
		}
		answer, found = cluster.ReadDoctorAnswer(node.Annotations)
		return found, nil
	})
	if errors.Is(err, retry.ErrTimeout) {
		err = fmt.Errorf("the agent of %s has not answered within %s, so it is down or cut off; "+
			"see the machine's console, or run `nodekiln-agent doctor` there", name, timeout)
	}
	return answer.Result, err
}

// setDoctorRequest removes any answer, and with a nil id the request too.
func setDoctorRequest(ctx context.Context, kube client.Client, node *corev1.Node, id *string) error {
	annotations, _ := json.Marshal(map[string]*string{cluster.DoctorRequestKey: id, cluster.DoctorAnswerKey: nil}) // strings encode
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": %s}}`, annotations))
	if err := kube.Patch(ctx, node, patch); err != nil {
		return clusterError("annotating the Node", err)
	}
	return nil
}
