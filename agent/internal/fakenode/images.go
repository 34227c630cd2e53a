package fakenode

import (
	"context"
	"maps"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	namespacesapi "github.com/containerd/containerd/api/services/namespaces/v1"
	containerdtypes "github.com/containerd/containerd/api/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// imageStore has names and labels, and no content. So an image can be pulled, but not imported.
type imageStore struct {
	byName          map[string]*imagesapi.Image
	namespaceLabels map[string]string
}

func (n *Node) registerImages(server *grpc.Server) {
	n.images = imageStore{byName: map[string]*imagesapi.Image{}, namespaceLabels: map[string]string{}}
	cri.RegisterImageServiceServer(server, criImageService{Node: n})
	imagesapi.RegisterImagesServer(server, imageService{Node: n})
	namespacesapi.RegisterNamespacesServer(server, namespaceService{Node: n})
}

// ImageLabels returns nil if containerd has no such image. A test may change them.
func (n *Node) ImageLabels(name string) map[string]string { return n.images.byName[name].GetLabels() }

// CollectImage stands for the kubelet's garbage collector.
func (n *Node) CollectImage(name string) { delete(n.images.byName, name) }

type criImageService struct {
	cri.UnimplementedImageServiceServer
	*Node
}

func (s criImageService) PullImage(_ context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	name := r.GetImage().GetImage()
	s.record("pull", name)
	s.images.byName[name] = &imagesapi.Image{Name: name, Target: &containerdtypes.Descriptor{}}
	return &cri.PullImageResponse{}, nil
}

func (s criImageService) ImageStatus(_ context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	if s.images.byName[r.GetImage().GetImage()] == nil {
		return &cri.ImageStatusResponse{}, nil
	}
	return &cri.ImageStatusResponse{Image: &cri.Image{}}, nil
}

type imageService struct {
	imagesapi.UnimplementedImagesServer
	*Node
}

func (s imageService) Get(_ context.Context, r *imagesapi.GetImageRequest) (*imagesapi.GetImageResponse, error) {
	image := s.images.byName[r.GetName()]
	if image == nil {
		return nil, status.Error(codes.NotFound, r.GetName())
	}
	return &imagesapi.GetImageResponse{Image: image}, nil
}

func (s imageService) Create(_ context.Context, r *imagesapi.CreateImageRequest) (*imagesapi.CreateImageResponse, error) {
	s.images.byName[r.GetImage().GetName()] = r.GetImage()
	return &imagesapi.CreateImageResponse{Image: r.GetImage()}, nil
}

func (s imageService) Update(_ context.Context, r *imagesapi.UpdateImageRequest) (*imagesapi.UpdateImageResponse, error) {
	image := s.images.byName[r.GetImage().GetName()]
	if image == nil {
		return nil, status.Error(codes.NotFound, r.GetImage().GetName())
	}
	maps.Copy(image.Labels, r.GetImage().GetLabels())
	return &imagesapi.UpdateImageResponse{Image: image}, nil
}

type namespaceService struct {
	namespacesapi.UnimplementedNamespacesServer
	*Node
}

func (s namespaceService) Get(context.Context, *namespacesapi.GetNamespaceRequest) (*namespacesapi.GetNamespaceResponse, error) {
	return &namespacesapi.GetNamespaceResponse{Namespace: &namespacesapi.Namespace{Labels: s.images.namespaceLabels}}, nil
}

func (s namespaceService) Update(
	_ context.Context, r *namespacesapi.UpdateNamespaceRequest,
) (*namespacesapi.UpdateNamespaceResponse, error) {
	maps.Copy(s.images.namespaceLabels, r.GetNamespace().GetLabels())
	return &namespacesapi.UpdateNamespaceResponse{}, nil
}
