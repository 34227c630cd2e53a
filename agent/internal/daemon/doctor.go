package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/doctor"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/redact"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	// doctorPause keeps a caller from having the node do nothing else.
	doctorPause = 5 * time.Second
	// An answer stays far below the 256 KiB that a Node's annotations may hold.
	maxChecks = 64
)

var requestForm = regexp.MustCompile(`^[\w-]{1,64}$`)

func (d *daemon) seeDoctorRequest(annotations map[string]string) {
	id := annotations[cluster.DoctorRequestKey]
	if _, answered := cluster.ReadDoctorAnswer(annotations); answered || !requestForm.MatchString(id) {
		return
	}
	select {
	case <-d.asked: // only the latest counts
	default:
	}
	d.asked <- id
}

func (d *daemon) answerDoctor(ctx context.Context) {
	var (
		failure  errorLog
		answered string
	)
	for {
		select {
		case <-ctx.Done():
			return
		case id := <-d.asked:
			if id == answered {
				continue
			}
			err := d.sendDiagnosis(ctx, id)
			if failure.log(ctx, err); err == nil {
				answered = id
			}
			_ = retry.Sleep(ctx, d.machine.Clock, doctorPause) // the loop sees the end too
		}
	}
}

func (d *daemon) sendDiagnosis(ctx context.Context, id string) error {
	m, config := d.machine.Copy(), d.config.Load()
	answer := cluster.DoctorAnswer{Request: id, Result: doctor.Examine(ctx, m, d.configPath).Result}
	answer.Checks = answer.Checks[:min(len(answer.Checks), maxChecks)]
	_, inFile, _ := redact.Config(d.configPath) // a file that cannot be read is quoted nowhere
	for i, check := range answer.Checks {
		answer.Checks[i].Detail = apply.ShortMessage(inFile.Hide(redact.Of(config).Hide(check.Detail)))
	}
	text, errText := json.Marshal(answer)
	client, errClient := m.AsNode(config.Cluster.Server)
	if err := errors.Join(errText, errClient); err != nil {
		return err
	}
	var patch metav1.PartialObjectMetadata
	patch.Annotations = map[string]string{cluster.DoctorAnswerKey: string(text)}
	if err := kube.Patch(ctx, client, kube.Nodes+"/"+join.Name(m), types.MergePatchType, patch); err != nil {
		return fmt.Errorf("answering `nodekiln doctor`: %w", err)
	}
	return nil
}
