package lab

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A busy node has steadyPods that print all the time, and a pod of each of JobsPerNode Jobs, which end and start all the time.
const (
	steadyPods  = 36
	JobsPerNode = 4
)

// PodOn returns the YAML of a pod's spec.
func PodOn(node, restartPolicy, args string) string {
	return fmt.Sprintf(`spec: {nodeSelector: {%s: %s}, restartPolicy: %s, containers: [{name: workload, image: %q, args: [%s]}]}`,
		corev1.LabelHostname, node, restartPolicy, WorkloadImage, args)
}

// KeepBusy gives each node 40 pods, with the label busy=steady or busy=job.
func (f *Fleet) KeepBusy(t T) {
	t.Helper()
	var jobs []string
	for _, node := range f.Nodes {
		f.ApplyYAML(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d,
			selector: {matchLabels: {app: %[1]s}},
			template: {metadata: {labels: {app: %[1]s, busy: steady}}, %[3]s}}}`, node.Name, steadyPods,
			PodOn(node.Name, "Always", "count, 1h"))).Out(t)
		f.AwaitPods(t, "deployment/"+node.Name)
		for i := range JobsPerNode {
			jobs = append(jobs, fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s-job%d}, spec: {completions: 1000,
				template: {metadata: {labels: {busy: job}}, %s}}}`, node.Name, i,
				PodOn(node.Name, "Never", fmt.Sprintf("count, %ds", 9+3*i))))
		}
	}
	f.ApplyYAML(t, "---\n"+strings.Join(jobs, "\n---\n")).Out(t)
	time.Sleep(20 * time.Second) // by then the Jobs are out of step
}
