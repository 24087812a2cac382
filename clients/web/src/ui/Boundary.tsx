import { Component, type ReactNode } from "react";

/** Keeps what cannot be drawn, such as an event of an unexpected shape, from taking the page with it. */
export class Boundary extends Component<{ fallback: ReactNode; children: ReactNode }> {
  override state = { hasFailed: false };

  static getDerivedStateFromError() {
    return { hasFailed: true };
  }

  override render() {
    return this.state.hasFailed ? this.props.fallback : this.props.children;
  }
}
