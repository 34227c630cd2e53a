package fakenode

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

type runtimeService struct {
	cri.UnimplementedRuntimeServiceServer
	*Node

	unit string
}

func (s runtimeService) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeVersion: "v" + versions.Number(s.Running(s.unit))}, nil
}

func (s runtimeService) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	network := &cri.RuntimeCondition{Type: cri.NetworkReady, Status: !s.runtimeHas(HasNoNetwork)}
	return &cri.StatusResponse{Status: &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{network}}}, nil
}

func (s runtimeService) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	var list cri.ListPodSandboxResponse
	if s.unit == containerdUnit {
		s.syncStaticPod()
		for _, pod := range s.Pods {
			list.Items = append(list.Items, pod.Sandbox)
		}
	}
	return &list, nil
}

func (s runtimeService) RunPodSandbox(_ context.Context, r *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return &cri.RunPodSandboxResponse{PodSandboxId: s.addSandbox(r.GetConfig()).Sandbox.GetId()}, nil
}

func (s runtimeService) PodSandboxStatus(_ context.Context, r *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	pod, _, err := s.find(r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	options := &cri.NamespaceOption{}
	if pod.Address == "" {
		options.Network = cri.NamespaceMode_NODE
	}
	return &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{
		Network: &cri.PodSandboxNetworkStatus{Ip: pod.Address},
		Linux:   &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: options}},
	}}, nil
}

func (s runtimeService) StopPodSandbox(_ context.Context, r *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	pod, _, err := s.find(r.GetPodSandboxId())
	if err == nil {
		s.stopPod(pod)
	}
	return &cri.StopPodSandboxResponse{}, err
}

func (s runtimeService) RemovePodSandbox(_ context.Context, r *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	pod, _, err := s.find(r.GetPodSandboxId())
	if err == nil {
		s.record("remove pod", pod.Sandbox.GetMetadata().GetName())
		s.removePod(pod)
	}
	return &cri.RemovePodSandboxResponse{}, err
}

func (s runtimeService) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	var list cri.ListContainersResponse
	sandbox, state := r.GetFilter().GetPodSandboxId(), r.GetFilter().GetState()
	for _, pod := range s.Pods {
		for _, c := range pod.Containers {
			if (sandbox == "" || sandbox == c.GetPodSandboxId()) && (state == nil || state.GetState() == c.GetState()) {
				list.Containers = append(list.Containers, c)
			}
		}
	}
	return &list, nil
}

func (s runtimeService) CreateContainer(_ context.Context, r *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	pod, _, err := s.find(r.GetPodSandboxId())
	if err != nil {
		return nil, err
	}
	return &cri.CreateContainerResponse{ContainerId: pod.addContainer(r.GetConfig().GetMetadata().GetName()).GetId()}, nil
}

func (s runtimeService) StartContainer(_ context.Context, r *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	_, c, err := s.find(r.GetContainerId())
	if err != nil || s.runtimeHas(StartsNoContainer) {
		return nil, status.Error(codes.Unknown, "OCI runtime create failed")
	}
	c.State = cri.ContainerState_CONTAINER_RUNNING
	return &cri.StartContainerResponse{}, nil
}

func (s runtimeService) ContainerStatus(_ context.Context, r *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	_, c, err := s.find(r.GetContainerId())
	return &cri.ContainerStatusResponse{Status: &cri.ContainerStatus{State: c.GetState()}}, err
}

func (s runtimeService) StopContainer(_ context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	pod, c, err := s.find(r.GetContainerId())
	if err == nil {
		s.record("stop container", pod.Sandbox.GetMetadata().GetName()+"/"+c.GetMetadata().GetName(), fmt.Sprint("within ", r.GetTimeout()))
		c.State = cri.ContainerState_CONTAINER_EXITED
	}
	return &cri.StopContainerResponse{}, err
}

func (s runtimeService) ExecSync(_ context.Context, r *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	if _, _, err := s.find(r.GetContainerId()); err != nil || s.runtimeHas(RunsNoExec) {
		return nil, status.Error(codes.Unknown, "OCI runtime exec failed")
	}
	s.record(append([]string{"exec"}, r.GetCmd()...)...)
	return &cri.ExecSyncResponse{}, nil
}
