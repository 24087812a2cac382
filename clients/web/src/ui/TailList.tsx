// A virtual list that starts at its end, stays there as it grows, and asks for more near its top.

import { ArrowDown } from "lucide-react";
import { type ComponentProps, type ReactNode, useCallback, useEffect, useLayoutEffect, useRef, useState } from "react";
import { Virtualizer, type VirtualizerHandle } from "virtua";
import { t } from "../text/translate";
import { Boundary } from "./Boundary";
import { IconButton } from "./buttons";

const NEAR_END_PX = 32;
const NEAR_TOP_PX = 1200;
/** A jump goes by estimated sizes at first, and may touch the end on its way. */
const SETTLING_MS = 500;
/** For this long after a wheel, a finger or a key, a scroll is the user's. */
const HANDLING_MS = 1000;

const placeOf = (it: Element) => ({ top: it.scrollTop, most: it.scrollHeight - it.clientHeight });

interface Props<T> extends Omit<ComponentProps<"div">, "children"> {
  items: T[];
  children: (item: T, index: number) => ReactNode;
  /** Brought into view when it changes. */
  focus?: T;
  /** The list goes to its end when this rises. */
  jumps?: number;
  /** A guess, by which the list can go to its end before it has drawn anything. */
  itemSize: number;
  onNearTop?: () => void;
}

export function TailList<T extends { seq: number }>(props: Props<T>) {
  const { items, children, focus, jumps, itemSize, onNearTop, className, ...rest } = props;
  const [scroller, list] = [useRef<HTMLDivElement>(null), useRef<VirtualizerHandle>(null)];
  const isPinned = useRef(!focus);
  const jumpedAt = useRef(-Infinity);
  const handledAt = useRef(-Infinity);
  const lastPlace = useRef({ top: 0, most: 0 });
  const [isAway, setAway] = useState(false);

  // The list keeps its place when items come in above only if it is told so in that very render.
  const [first, drawnFirst] = [items[0]?.seq, useRef(items[0]?.seq)];
  const hasGrownUpward = first !== undefined && drawnFirst.current !== undefined && first < drawnFirst.current;
  useLayoutEffect(() => void (drawnFirst.current = first));

  useLayoutEffect(() => {
    const element = scroller.current!;
    const stay = () => {
      if (!isPinned.current) return;
      element.scrollTo(0, element.scrollHeight);
      lastPlace.current = placeOf(element);
    };
    const observer = new ResizeObserver(stay);
    stay();
    [element, element.firstElementChild!].forEach((observed) => observer.observe(observed));
    return () => observer.disconnect();
  }, [scroller]);

  const pin = (is: boolean) => setAway(!(isPinned.current = is));
  const onScroll = () => {
    const [last, { top, most }] = [lastPlace.current, (lastPlace.current = placeOf(scroller.current!))];
    const isSettling = performance.now() - jumpedAt.current < SETTLING_MS;
    // Content that shrinks or is measured moves the list up too.
    const isMeant = most === last.most || performance.now() - handledAt.current < HANDLING_MS;
    if (top < last.top && most - top > Math.max(last.most - last.top, 2) && isMeant) pin(false);
    else if (most - top < NEAR_END_PX && top > last.top && !isSettling) pin(true);
    if (top < NEAR_TOP_PX && !isPinned.current) onNearTop?.();
  };

  const handle = () => void (handledAt.current = performance.now());

  // A page of events may make too few items to scroll.
  useEffect(() => {
    const timer = setTimeout(() => (scroller.current?.scrollTop ?? 0) < NEAR_TOP_PX && onNearTop?.(), 200);
    return () => clearTimeout(timer);
  }, [items, onNearTop, scroller]);

  const [focused, drawnFocus] = [focus?.seq, useRef<number>(undefined)];
  useEffect(() => {
    if (focused === drawnFocus.current) return;
    const index = focus ? items.indexOf(focus) : -1;
    const [{ scrollOffset, viewportSize }, top] = [list.current!, index < 0 ? 0 : list.current!.getItemOffset(index)];
    const isNear = drawnFocus.current !== undefined && Math.abs(top - scrollOffset - viewportSize / 2) < viewportSize;
    drawnFocus.current = focused;
    if (index < 0) return;
    [isPinned.current, jumpedAt.current] = [false, performance.now()];
    list.current!.scrollToIndex(index, { align: isNear ? "nearest" : "center" });
  });

  const toEnd = useCallback(() => {
    [isPinned.current, handledAt.current] = [true, -Infinity];
    setAway(false);
    scroller.current?.scrollTo(0, scroller.current.scrollHeight);
  }, [scroller]);
  useEffect(() => void (jumps && toEnd()), [jumps, toEnd]);

  return (
    <div className="tail" onWheel={handle} onTouchMove={handle} onKeyDown={handle}>
      <div ref={scroller} className={`scroller ${className}`} tabIndex={0} onScroll={onScroll} {...rest}>
        <Virtualizer ref={list} data={items} shift={hasGrownUpward} itemSize={itemSize} bufferSize={400}>
          {(item, index) => (
            <Boundary key={item.seq} fallback={<p className="bad">{t("This could not be shown")}</p>}>
              {children(item, index)}
            </Boundary>
          )}
        </Virtualizer>
      </div>
      {isAway && <IconButton className="to-end" icon={ArrowDown} label={t("Go to the end")} onClick={toEnd} />}
    </div>
  );
}
