package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const podsPerNode = 30

// modelPod returns a Ready pod of a Deployment, as the API server has stored it.
func (c *crowd) modelPod(t lab.T) *corev1.Pod {
	ctx, asked := context.Background(), corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")}
	c.Kubectl("create", "serviceaccount", "default").Out(t)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: "model", Labels: map[string]string{"app": "shop", "pod-template-hash": "7c5ddbdf54"},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "shop-7c5ddbdf54", UID: uuid.NewUUID(), Controller: new(true)},
			},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "shop", Image: lab.WorkloadImage, Resources: corev1.ResourceRequirements{Requests: asked},
			Ports: []corev1.ContainerPort{{ContainerPort: 8080}}, Env: []corev1.EnvVar{{Name: "REGION", Value: "eu-west-1"}},
		}}},
	}
	lab.Must(t, c.Create(ctx, pod))
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions,
			corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "shop", Image: lab.WorkloadImage, Ready: true,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
	}}
	lab.Must(t, c.Status().Update(ctx, pod))
	pod.APIVersion, pod.Kind, pod.ResourceVersion = "v1", "Pod", ""
	return pod
}

// addPods writes copies of one pod straight to etcd. Through the API server, they would take longer than the benchmark.
func (c *crowd) addPods(t lab.T) {
	type put struct {
		Put struct {
			Key   []byte `json:"key"`
			Value []byte `json:"value"`
		} `json:"requestPut"`
	}
	model, encoder := c.modelPod(t), protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	c.each(t, func(ctx context.Context, i int) error {
		pod, puts := model.DeepCopy(), make([]put, podsPerNode)
		for n := range puts {
			pod.Name, pod.UID, pod.Spec.NodeName = fmt.Sprint("shop-", i, "-", n), uuid.NewUUID(), nodeName(i)
			var value bytes.Buffer
			if err := encoder.Encode(pod, &value); err != nil {
				return err
			}
			puts[n].Put.Key, puts[n].Put.Value = []byte("/registry/pods/default/"+pod.Name), value.Bytes()
		}
		body, err := json.Marshal(map[string][]put{"success": puts})
		if err != nil {
			return err
		}
		return post(ctx, c.Etcd+"/v3/kv/txn", body)
	})
	lab.Eventually(t, "the API server to have the pods", func() error {
		var pods corev1.PodList
		err := c.List(context.Background(), &pods, client.MatchingFields{"spec.nodeName": nodeName(c.size - 1)})
		if err == nil && len(pods.Items) != podsPerNode {
			return fmt.Errorf("the last node has %d", len(pods.Items))
		}
		return err
	})
}

func post(ctx context.Context, url string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answers %s", response.Status)
	}
	return nil
}
