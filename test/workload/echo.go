package main

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

func echo(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":7000")
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the peer notices
			}()
		}
	}()
	<-ctx.Done()
	return nil
}

func dial(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, errWrite := conn.Write([]byte{1})
	errDeadline := conn.SetReadDeadline(time.Now().Add(3 * time.Second))
	_, errRead := conn.Read(make([]byte, 1))
	return errors.Join(errWrite, errDeadline, errRead)
}
