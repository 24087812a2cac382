import type { protocol } from "dshd/browser";
import { useState } from "react";
import { useCall } from "../state/useCall";
import { Dialog } from "../ui/Dialog";
import { t } from "./translate";

/** The images among some blocks. */
export function Pictures({ content }: { content: protocol.Block[] }) {
  const images = content.filter((block) => block.type === "image");
  if (!images.length) return null;
  return (
    <div className="pictures">
      {images.map(({ attachment }, at) => (
        <Picture key={at} attachment={attachment} />
      ))}
    </div>
  );
}

function Picture({ attachment }: { attachment: protocol.Attachment }) {
  const { data, error } = useCall("attachment/get", { attachment });
  const [isLarge, setLarge] = useState(false);
  if (error) return <span className="bad">{error}</span>;
  const { mediaType, width, height } = attachment;
  const image = data && <img src={`data:${mediaType};base64,${data.data}`} alt={t("Image")} />;
  return (
    <>
      <button className="picture" style={{ aspectRatio: width / height }} onClick={() => setLarge(true)}>
        {image}
      </button>
      {isLarge && (
        <Dialog title={`${t("Image")} · ${width} × ${height}`} onClose={() => setLarge(false)} isWide>
          {image}
        </Dialog>
      )}
    </>
  );
}
