package cluster

import (
	"encoding/json"

	"github.com/nodekiln/nodekiln/internal/checks"
)

// The annotations of a Node through which `nodekiln doctor` asks its agent. The request is an id, and nothing that the agent acts on.
const (
	DoctorRequestKey = "nodekiln.dev/doctor-request"
	DoctorAnswerKey  = "nodekiln.dev/doctor-answer"
)

// DoctorAnswer is the value of DoctorAnswerKey, in JSON.
type DoctorAnswer struct {
	Request string `json:"request"`
	checks.Result
}

// ReadDoctorAnswer returns the answer to the request that a Node has, if it has both.
func ReadDoctorAnswer(annotations map[string]string) (answer DoctorAnswer, found bool) {
	err := json.Unmarshal([]byte(annotations[DoctorAnswerKey]), &answer)
	return answer, err == nil && answer.Request == annotations[DoctorRequestKey]
}
