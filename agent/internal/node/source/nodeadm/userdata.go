// Package nodeadm reads the NodeConfig of Amazon's nodeadm, which Karpenter and the Terraform modules for EKS write, as one of ours.
package nodeadm

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodekiln/nodekiln/internal/spec"
)

const (
	mediaType = "application/node.eks.aws"
	maxSize   = 1 << 20
	maxDepth  = 8
)

var (
	bareForm = regexp.MustCompile(`apiVersion["']?\s*:\s*["']?node\.eks\.aws/`)
	// A file for cloud-init may hold such a config as text.
	cloudInitForm = regexp.MustCompile(`^(#!|#cloud-|#include|## *template:)`)
)

// Documents returns, in order, each YAML document that user data holds for nodeadm. Other user data has none.
func Documents(userData []byte) ([][]byte, error) {
	parts, err := readParts(userData)
	return parts.documents, err
}

// IsAlone reports whether user data is for nodeadm, and for nothing else.
func IsAlone(userData []byte) bool {
	parts, err := readParts(userData)
	return err == nil && parts.documents != nil && !parts.hasOthers
}

func readParts(userData []byte) (parts partReader, err error) {
	text, err := unpack(userData)
	if err != nil {
		return parts, fmt.Errorf("the user data %w", err)
	}
	text = strings.TrimLeft(text, " \t\r\n")
	message := bufio.NewReader(strings.NewReader(text))
	header, _ := textproto.NewReader(message).ReadMIMEHeader() // it then is no MIME
	if kind, _, _ := mime.ParseMediaType(header.Get("Content-Type")); kind != "" {
		if err := parts.read(header, message, 0); err != nil && strings.Contains(text, mediaType) {
			return partReader{},
				fmt.Errorf("the user data's MIME is damaged: %w; check its boundaries, and the empty line after each header",
					err)
		}
		return parts, nil
	}
	if cloudInitForm.MatchString(text) || !bareForm.MatchString(text) {
		return parts, nil
	}
	parts.documents, err = split(text)
	return parts, err
}

// unpack takes off base64, and then gzip, if they are there.
func unpack(data []byte) (string, error) {
	if decoded, err := base64.StdEncoding.DecodeString(string(data)); err == nil {
		data = decoded
	}
	if bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		zipped, err := gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(zipped, maxSize+1))
		}
		if err != nil {
			return "", fmt.Errorf("is damaged gzip (%w); compress it again", err)
		}
	}
	if len(data) > maxSize {
		return "", errors.New("holds over 1 MiB; shorten it")
	}
	return spec.Text(data)
}

type partReader struct {
	documents [][]byte
	size      int
	hasOthers bool
}

func (p *partReader) read(header textproto.MIMEHeader, body io.Reader, depth int) error {
	kind, parameters, _ := mime.ParseMediaType(header.Get("Content-Type")) // such a part is not nodeadm's
	switch {
	case kind == mediaType:
		return p.add(body)
	case !strings.HasPrefix(kind, "multipart/"):
		p.hasOthers = true
		return nil
	case depth == maxDepth:
		return fmt.Errorf("it is nested over %d deep", maxDepth)
	}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextPart()
		if err == io.EOF { // a wrapped one means that the last boundary is missing
			return nil
		} else if err != nil {
			return err
		}
		if err := p.read(part.Header, part, depth+1); err != nil {
			return err
		}
	}
}

func (p *partReader) add(body io.Reader) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	text, err := unpack(data)
	if err != nil {
		return fmt.Errorf("a part %w", err)
	}
	if p.size += len(text); p.size > maxSize {
		return errors.New("its parts hold over 1 MiB")
	}
	documents, err := split(text)
	p.documents = append(p.documents, documents...)
	return err
}

// File returns the documents of one of nodeadm's drop-in files.
func File(content []byte) ([][]byte, error) {
	text, err := spec.Text(content)
	if err != nil {
		return nil, err
	}
	return split(text)
}

func split(text string) (documents [][]byte, err error) {
	for stream := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := stream.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}
