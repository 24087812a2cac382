import { createRoot } from "react-dom/client";
import { App } from "./shell/App";
import { connect } from "./state/connection";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/shell.css";
import "./styles/text.css";
import "./styles/work.css";
import "./styles/trajectory.css";
import "./styles/pages.css";

void connect();
createRoot(document.getElementById("root")!).render(<App />);
