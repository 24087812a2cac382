//! Many calls and byte streams on one pair of pipes. Both ends are alike.
//!
//! A frame is a kind, an id, a length and that many bytes. The queue of frames needs no limit of its own: a call has
//! one reply, and a stream sends no more than its reader has made room for. So a full stream holds up nothing else.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use dshd_seams::subprocess::Reader;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter},
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_util::io::StreamReader;

const HEAD: usize = 1 + 8 + 4;
const MAX_FRAME: usize = 256 << 20;
const CHUNK: usize = 32 << 10;
/// How much of a stream may be on its way or unread.
const WINDOW: usize = 512 << 10;
/// What a chunk counts for besides its bytes, so that a trickle of single bytes is bounded too.
const CHUNK_COST: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Call,
    Reply,
    /// Something about a call that is under way.
    Note,
    Beat,
    Data,
    /// The stream has ended.
    End,
    /// Its reader has made room for half a window.
    Room,
    /// It has no reader any more.
    Shut,
}

const KINDS: [Kind; 8] =
    [Kind::Call, Kind::Reply, Kind::Note, Kind::Beat, Kind::Data, Kind::End, Kind::Room, Kind::Shut];

pub struct Link {
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    /// After this long without a byte, the other end is gone.
    pub silence: Mutex<Duration>,
    /// `None` once the link is down.
    streams: Mutex<Option<Streams>>,
}

pub struct Outbox(mpsc::UnboundedReceiver<Vec<u8>>);

#[derive(Default)]
struct Streams {
    /// Each with how much of its window is taken.
    incoming: HashMap<u64, (mpsc::UnboundedSender<Bytes>, Arc<AtomicUsize>)>,
    outgoing: HashMap<u64, Arc<Semaphore>>,
}

/// A stream that the other end may send.
pub struct Inflow {
    link: Arc<Link>,
    id: u64,
    chunks: mpsc::UnboundedReceiver<Bytes>,
    taken: Arc<AtomicUsize>,
    /// Read, but not yet given back as room.
    read: usize,
    /// The other end is known to send it.
    is_open: bool,
}

impl Link {
    pub fn new(silence: Duration) -> (Arc<Self>, Outbox) {
        let (outbox, frames) = mpsc::unbounded_channel();
        (Arc::new(Self { outbox, silence: silence.into(), streams: Some(Streams::default()).into() }), Outbox(frames))
    }

    /// Moves frames until the link is down, and says why it is. Calls, replies and notes go to `receive`.
    pub async fn run(
        &self,
        outbox: Outbox,
        source: impl AsyncRead + Unpin,
        sink: impl AsyncWrite + Unpin,
        receive: impl FnMut(Kind, u64, Bytes) -> io::Result<()>,
    ) -> io::Error {
        let Err(why) = tokio::select! {
            ended = self.read(source, receive) => ended,
            ended = self.write(outbox, sink) => ended,
        };
        why
    }

    /// Ends every stream.
    pub fn close(&self) {
        let streams = self.streams.lock().take();
        streams.iter().flat_map(|streams| streams.outgoing.values()).for_each(|room| room.close());
    }

    pub fn is_up(&self) -> bool {
        self.streams.lock().is_some()
    }

    /// An error means that nothing was sent.
    pub fn send(&self, kind: Kind, id: u64, message: &impl Serialize) -> Result<(), String> {
        let json = serde_json::to_vec(message).map_err(|error| error.to_string())?;
        if json.len() > MAX_FRAME {
            return Err(format!("{} bytes are too many to pass between the machines at once", json.len()));
        }
        self.put(kind, id, &json);
        Ok(())
    }

    /// Must come before whatever has the other end start this stream.
    pub fn expect(self: &Arc<Self>, id: u64) -> Inflow {
        let ((sender, chunks), taken) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        self.with_streams(|streams| streams.incoming.insert(id, (sender, taken.clone())));
        Inflow { link: self.clone(), id, chunks, taken, read: 0, is_open: false }
    }

    /// Sends `source` until it ends or loses its reader.
    pub fn export(self: &Arc<Self>, id: u64, mut source: Reader) -> tokio::task::JoinHandle<()> {
        let (link, room) = (self.clone(), Arc::new(Semaphore::new(WINDOW)));
        if self.with_streams(|streams| streams.outgoing.insert(id, room.clone())).is_none() {
            room.close();
        }
        tokio::spawn(async move {
            let mut chunk = Vec::with_capacity(CHUNK);
            while let Ok(count @ 1..) = source.read_buf(&mut (&mut chunk).limit(CHUNK)).await {
                let Ok(permit) = room.acquire_many((count + CHUNK_COST) as u32).await else { break };
                permit.forget();
                link.put(Kind::Data, id, &chunk);
                chunk.clear();
            }
            link.put(Kind::End, id, &[]);
            link.with_streams(|streams| streams.outgoing.remove(&id));
        })
    }

    fn with_streams<T>(&self, work: impl FnOnce(&mut Streams) -> T) -> Option<T> {
        self.streams.lock().as_mut().map(work)
    }

    fn put(&self, kind: Kind, id: u64, bytes: &[u8]) {
        let _ = self.outbox.send(frame(kind, id, bytes));
    }

    async fn write(&self, mut outbox: Outbox, sink: impl AsyncWrite + Unpin) -> io::Result<std::convert::Infallible> {
        let mut sink = BufWriter::with_capacity(4 * CHUNK, sink);
        loop {
            let pause = *self.silence.lock() / 4;
            let next = timeout(pause, outbox.0.recv()).await.ok().flatten();
            sink.write_all(&next.unwrap_or_else(|| frame(Kind::Beat, 0, &[]))).await?;
            if outbox.0.is_empty() {
                sink.flush().await?;
            }
        }
    }

    async fn read(
        &self,
        mut source: impl AsyncRead + Unpin,
        mut receive: impl FnMut(Kind, u64, Bytes) -> io::Result<()>,
    ) -> io::Result<std::convert::Infallible> {
        let mut buffer = BytesMut::new();
        loop {
            while let Some((kind, id, bytes)) = take_frame(&mut buffer)? {
                match kind {
                    Kind::Call | Kind::Reply | Kind::Note => receive(kind, id, bytes)?,
                    _ => self.with_streams(|streams| self.flow(streams, kind, id, bytes)).unwrap_or(Ok(()))?,
                }
            }
            buffer.reserve(2 * CHUNK);
            // Any byte is a sign of life, so a large frame may take as long as it needs.
            let silence = *self.silence.lock();
            let silent = |_| io::Error::other(format!("it was silent for {silence:?}"));
            if timeout(silence, source.read_buf(&mut buffer)).await.map_err(silent)?? == 0 {
                return Err(io::Error::other("it was closed"));
            }
        }
    }

    fn flow(&self, streams: &mut Streams, kind: Kind, id: u64, bytes: Bytes) -> io::Result<()> {
        match (kind, streams.incoming.get(&id), streams.outgoing.get(&id)) {
            (Kind::Data, Some((chunks, taken)), _) => {
                let cost = bytes.len() + CHUNK_COST;
                if taken.fetch_add(cost, Relaxed) + cost > WINDOW {
                    return Err(garbled());
                }
                // A copy, so that an unread byte does not hold on to the whole buffer.
                let _ = chunks.send(Bytes::copy_from_slice(&bytes));
            }
            (Kind::Data, None, _) => self.put(Kind::Shut, id, &[]),
            (Kind::End, ..) => drop(streams.incoming.remove(&id)),
            (Kind::Room, _, Some(room)) if room.available_permits() <= WINDOW => room.add_permits(WINDOW / 2),
            (Kind::Shut, _, Some(room)) => room.close(),
            _ => {}
        }
        Ok(())
    }
}

impl Inflow {
    /// It ends early if the link goes down.
    pub fn open(mut self) -> Reader {
        self.is_open = true;
        Box::new(StreamReader::new(futures_util::stream::poll_fn(move |cx| {
            self.chunks.poll_recv(cx).map(|chunk| chunk.inspect(|chunk| self.make_room(chunk)).map(io::Result::Ok))
        })))
    }

    fn make_room(&mut self, chunk: &Bytes) {
        self.read += chunk.len() + CHUNK_COST;
        if self.read >= WINDOW / 2 {
            self.read -= WINDOW / 2;
            self.taken.fetch_sub(WINDOW / 2, Relaxed);
            self.link.put(Kind::Room, self.id, &[]);
        }
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        let was_flowing = self.link.with_streams(|streams| streams.incoming.remove(&self.id)).flatten().is_some();
        if was_flowing && (self.is_open || self.taken.load(Relaxed) > 0) {
            self.link.put(Kind::Shut, self.id, &[]);
        }
    }
}

fn frame(kind: Kind, id: u64, bytes: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &id.to_be_bytes(), &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn take_frame(buffer: &mut BytesMut) -> io::Result<Option<(Kind, u64, Bytes)>> {
    let Some(mut head) = buffer.get(..HEAD) else { return Ok(None) };
    let (kind, id, length) = (KINDS.get(usize::from(head.get_u8())), head.get_u64(), head.get_u32() as usize);
    let kind = *kind.filter(|_| length <= MAX_FRAME).ok_or_else(garbled)?;
    Ok((buffer.len() >= HEAD + length).then(|| (kind, id, buffer.split_to(HEAD + length).freeze().slice(HEAD..))))
}

pub fn garbled() -> io::Error {
    io::Error::other("it carried something else than our frames; it must be a plain pipe, with no terminal")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> [Arc<Link>; 2] {
        let (near, far) = tokio::io::duplex(1000);
        [near, far].map(|pipe| {
            let ((link, outbox), (source, sink)) = (Link::new(Duration::from_secs(90)), tokio::io::split(pipe));
            let running = link.clone();
            tokio::spawn(async move {
                running.run(outbox, source, sink, |_, _, _| Ok(())).await;
                running.close();
            });
            link
        })
    }

    #[test]
    fn frames_come_out_whole_however_they_are_cut() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut one = || (KINDS[random.usize(..8)], random.u64(..), vec![random.u8(..); random.usize(..40)]);
            let sent: Vec<_> = (0..20).map(|_| one()).collect();
            let bytes: Vec<u8> = sent.iter().flat_map(|(kind, id, bytes)| frame(*kind, *id, bytes)).collect();
            let (mut buffer, mut got) = (BytesMut::new(), Vec::new());
            for piece in bytes.chunks(random.usize(1..70)) {
                buffer.extend(piece);
                while let Some((kind, id, bytes)) = take_frame(&mut buffer).unwrap() {
                    got.push((kind, id, bytes.to_vec()));
                }
            }
            assert_eq!(got, sent);
        }
        assert!(take_frame(&mut "Welcome to the machine\n".into()).is_err());
    }

    #[tokio::test]
    async fn a_stream_that_nobody_reads_takes_one_window_and_holds_up_no_other() {
        let [near, far] = pair();
        let (stalled, mut busy) = (near.expect(1), near.expect(2).open());
        let endless = far.export(1, Box::new(tokio::io::repeat(b'x')));
        far.export(2, Box::new(tokio::io::repeat(b'y').take(8 * WINDOW as u64 + 5)));
        assert_eq!(tokio::io::copy(&mut busy, &mut tokio::io::sink()).await.unwrap(), 8 * WINDOW as u64 + 5);
        assert!((WINDOW - 2 * CHUNK..=WINDOW).contains(&stalled.taken.load(Relaxed)));
        drop(stalled);
        endless.await.unwrap();
    }

    #[tokio::test]
    async fn an_end_that_sends_past_the_window_is_cut_off() {
        let [near, far] = pair();
        let (_unread, mut other) = (near.expect(1), near.expect(2).open());
        (0..=WINDOW / CHUNK).for_each(|_| far.put(Kind::Data, 1, &[0; CHUNK]));
        assert_eq!(other.read(&mut [0]).await.unwrap(), 0);
        assert!(!near.is_up());
    }
}
