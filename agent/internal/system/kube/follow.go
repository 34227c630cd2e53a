package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodekiln/nodekiln/api"
)

// Follow calls seen with the spec of a KilnNode, and with each later version of it, for half an hour or more.
// One that is missing is seen as empty.
func Follow(ctx context.Context, cluster Cluster, access rest.Config, name string, seen func(api.KilnNodeSpec)) error {
	return follow(ctx, cluster, access, KilnNodes, name, "", func(o object[api.KilnNodeSpec], _ bool) { seen(o.Spec) })
}

// FollowNode tells seen whether a Node exists, and its annotations, for as long. It gets none of the Node's large status.
func FollowNode(
	ctx context.Context, cluster Cluster, access rest.Config, name string, seen func(exists bool, annotations map[string]string),
) error {
	return follow(ctx, cluster, access, Nodes, name, "PartialObjectMetadata",
		func(o object[struct{}], exists bool) { seen(exists, o.Metadata.Annotations) })
}

type object[T any] struct {
	Metadata struct{ Annotations map[string]string }
	Spec     T `json:"spec"`
	// Message is that of a Status.
	Message string `json:"message"`
}

type list[T any] struct {
	Metadata struct{ ResourceVersion string }
	Items    []object[T]
}

// follow lists before it watches. It asks for objects of another kind, if one is named.
func follow[T any](
	ctx context.Context, cluster Cluster, access rest.Config, collection, name, kind string, seen func(o object[T], exists bool),
) error {
	lasts := wait.Jitter(30*time.Minute, 1).Truncate(time.Second)
	access.Timeout = lasts + time.Minute
	c, err := cluster.Connect(access)
	if err != nil {
		return err
	}
	request := func(suffix string) *rest.Request {
		r := c.rest.Get().AbsPath(collection).Param("fieldSelector", "metadata.name="+name)
		if kind != "" {
			r.SetHeader("Accept", "application/json;g=meta.k8s.io;v=v1;as="+kind+suffix)
		}
		return r
	}
	first, err := decode[list[T]](request("List").Timeout(15 * time.Second).Do(ctx))
	if err != nil {
		return err
	}
	seen(append(first.Items, object[T]{})[0], len(first.Items) > 0)
	stream, err := request("").Param("watch", "true").
		Param("resourceVersion", first.Metadata.ResourceVersion).Param("timeoutSeconds", fmt.Sprint(lasts.Seconds())).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object object[T]       `json:"object"`
		}
		switch err := events.Decode(&event); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.Type == watch.Error:
			return errors.New(event.Object.Message)
		case event.Type == watch.Deleted:
			seen(object[T]{}, false)
		default:
			seen(event.Object, true)
		}
	}
}
